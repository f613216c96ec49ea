package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/corefile"
	"github.com/keeldns/keeldns/internal/dnstest"
	"github.com/keeldns/keeldns/internal/resolvconf"
)

// patience only ends a test that has already failed.
const patience = 30 * time.Second

// running is a daemon in this process, on loopback.
type running struct {
	t         *testing.T
	dir       string
	dns, http netip.AddrPort
	reload    chan os.Signal
	stop      func()
	names     int

	mu   sync.Mutex
	logs strings.Builder
}

func prepare(t *testing.T) *running {
	t.Parallel()
	return &running{t: t, dir: t.TempDir(), dns: freeAddr(t), http: freeAddr(t), reload: make(chan os.Signal)}
}

func freeAddr(t *testing.T) netip.AddrPort {
	addr, err := dnstest.FreeAddr("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	return addr
}

func upstream(t *testing.T, script dnstest.Script) *dnstest.Server {
	s, err := dnstest.Start("127.0.0.1", script)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func (r *running) configure(directives string) string {
	return writeFile(r.t, r.dir, "Corefile", fmt.Sprintf(".:%d {\nbind 127.0.0.1\nhealth %v\nready %[2]v\nprometheus %[2]v\n%s\n}\n", r.dns.Port(), r.http, directives))
}

func (r *running) start(o options, directives string) {
	o.conf, o.runDir = r.configure(directives), filepath.Join(r.dir, "run")
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- runDaemon(ctx, o, r.reload, r) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			r.t.Error(err)
		}
	})
	r.t.Cleanup(r.stop)
	r.awaitLog(`"msg":"serving"`)
}

func (r *running) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs.Write(p)
}

func (r *running) log() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logs.String()
}

func (r *running) await(want string, get func() string) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); !strings.Contains(get(), want); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("never saw %s in\n%s\nlog:\n%s", want, get(), r.log())
		}
	}
}

func (r *running) awaitLog(want string) {
	r.t.Helper()
	r.await(want, r.log)
}

func (r *running) awaitHTTP(path, want string) {
	r.t.Helper()
	r.await(want, func() string {
		response, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + r.http.String() + path)
		if err != nil {
			return err.Error()
		}
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", string(body))
	})
}

// lookup returns a name's address, or the response code.
func (r *running) lookup(name string) string {
	r.t.Helper()
	reply, _, err := (&dns.Client{Timeout: patience}).Exchange(new(dns.Msg).SetQuestion(name, dns.TypeA), r.dns.String())
	if err != nil {
		r.t.Fatal(err)
	}
	if len(reply.Answer) == 0 {
		return dns.RcodeToString[reply.Rcode]
	}
	return reply.Answer[0].(*dns.A).A.String()
}

func (r *running) want(name, want string) {
	r.t.Helper()
	if got := r.lookup(name); got != want {
		r.t.Errorf("%s is %s, want %s", name, got, want)
	}
}

// awaitSwitch asks for new names until they get one address; until then they must
// get the other.
func (r *running) awaitSwitch(from, to string) {
	r.t.Helper()
	r.await(to, func() string {
		r.names++
		got := r.lookup(fmt.Sprintf("n%d.test.", r.names))
		if got != from && got != to {
			r.t.Fatalf("got %s while switching from %s to %s", got, from, to)
		}
		return got
	})
}

func TestFollowsResolvConf(t *testing.T) {
	r := prepare(t)
	one, two := upstream(t, dnstest.Address("192.0.2.1")), upstream(t, dnstest.Address("192.0.2.2"))
	servers := func(addrs ...netip.AddrPort) (text string) {
		for _, addr := range addrs {
			text += "nameserver\t" + addr.String() + "\r\n"
		}
		return text
	}
	path := writeFile(t, r.dir, "resolv.conf", "junk\n"+servers(r.dns, one.Addr))
	r.start(options{hostRoot: r.dir}, "forward . /resolv.conf")
	r.want("a.test.", "192.0.2.1")
	r.awaitLog("resolv.conf:1: ")
	r.awaitLog("not forwarding to our own address")

	writeFile(t, r.dir, "resolv.conf", servers(two.Addr))
	r.awaitSwitch("192.0.2.1", "192.0.2.2")

	if err := os.Remove(path); err != nil {
		t.Fatal(err)
	}
	r.awaitLog("keeping the last good nameservers")
	r.want("b.test.", "192.0.2.2")

	writeFile(t, r.dir, "real.conf", servers(one.Addr))
	if err := os.Symlink("/real.conf", path); err != nil {
		t.Fatal(err)
	}
	r.awaitSwitch("192.0.2.2", "192.0.2.1")
}

func TestReload(t *testing.T) {
	r := prepare(t)
	one, two := upstream(t, dnstest.Address("192.0.2.1")), upstream(t, dnstest.Address("192.0.2.2"))
	r.start(options{}, fmt.Sprint("cache\nforward . ", one.Addr))
	r.want("cached.test.", "192.0.2.1")

	for i, bad := range []string{"forward . nowhere", "forward . " + filepath.Join(r.dir, "absent")} {
		r.configure(bad)
		r.reload <- syscall.SIGHUP
		r.awaitHTTP("/metrics", fmt.Sprintf("coredns_reload_failed_total %d\n", i+1))
		r.awaitHTTP("/metrics", "keeldns_config_current 0")
		r.want(fmt.Sprintf("after%d.test.", i), "192.0.2.1")
	}
	r.awaitLog("Corefile:6: forward: ")

	one.Set(dnstest.Address("192.0.2.3"))
	r.configure(fmt.Sprint("log\nreload 2s\ncache\nforward . ", one.Addr))
	r.reload <- syscall.SIGHUP
	r.awaitHTTP("/metrics", "keeldns_config_current 1")
	r.want("cached.test.", "192.0.2.1")
	r.awaitLog(`"name":"cached.test.","type":"A","rcode":"NOERROR"`)

	r.configure(fmt.Sprint("forward . ", two.Addr)) // found by polling
	r.awaitSwitch("192.0.2.3", "192.0.2.2")
}

func TestLoggedNameStaysText(t *testing.T) {
	r := prepare(t)
	r.start(options{}, fmt.Sprint("errors\nforward . ", upstream(t, dnstest.Rcode(dns.RcodeRefused)).Addr))
	r.want(`a\010\"b.test.`, "REFUSED")
	r.awaitLog(`"msg":"lookup failed","name":"a\\010\\\"b.test."`)
	r.awaitLog("answered REFUSED")
}

func TestLosingASidePortDoesNotStopDNS(t *testing.T) {
	r := prepare(t)
	squatter, err := net.Listen("tcp", r.http.String())
	if err != nil {
		t.Fatal(err)
	}
	r.start(options{}, fmt.Sprint("forward . ", upstream(t, dnstest.Address("192.0.2.1")).Addr))
	r.awaitLog("cannot serve HTTP")
	r.want("a.test.", "192.0.2.1")
	squatter.Close()
	r.awaitHTTP("/health", "200 OK")
	r.awaitHTTP("/ready", "200 OK")
}

func TestWithoutAnAPIServer(t *testing.T) {
	r := prepare(t)
	kubeconfig := writeFile(t, r.dir, "kubeconfig", fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "c",
		"contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": "http://%v"}}]}`, freeAddr(t)))
	r.start(options{kubeconfig: kubeconfig}, "forward . service://kube-system/kube-dns")
	r.want("a.test.", "SERVFAIL")
	r.awaitHTTP("/ready", "503 no usable upstream is known for service://kube-system/kube-dns")
	r.awaitHTTP("/health", "200 OK")

	r.configure(fmt.Sprint("forward . service://kube-system/kube-dns ", upstream(t, dnstest.Address("192.0.2.1")).Addr))
	r.reload <- syscall.SIGHUP
	r.awaitHTTP("/ready", "200 OK")
	r.want("a.test.", "192.0.2.1")
	r.awaitHTTP("/metrics", `keeldns_kubernetes_synced{service="kube-system/kube-dns"} 0`)
}

func TestWhichSourcesAreOrdered(t *testing.T) {
	addr := corefile.Target{Addr: netip.MustParseAddrPort("192.0.2.1:53")}
	files := map[string]resolvconf.File{"plain": {}, "rotate": {Rotate: true}}
	for _, c := range []struct {
		source corefile.Source
		want   bool
	}{
		{corefile.Source{Targets: []corefile.Target{addr}}, false},
		{corefile.Source{Targets: []corefile.Target{addr}, Policy: corefile.PolicySequential}, true},
		{corefile.Source{Targets: []corefile.Target{{File: "plain"}}}, true},
		{corefile.Source{Targets: []corefile.Target{{File: "plain"}}, Policy: corefile.PolicyRandom}, false},
		{corefile.Source{Targets: []corefile.Target{{File: "rotate"}}}, false},
		{corefile.Source{Targets: []corefile.Target{{File: "plain"}}, Service: new(corefile.Service)}, false},
	} {
		if _, got := (&source{Source: c.source, files: files}).list(); got != c.want {
			t.Errorf("%+v: ordered is %v", c.source, got)
		}
	}
}

func TestNewSourceStartsFromTheEndpointsOfTheOld(t *testing.T) {
	config, err := corefile.Parse("f", []byte(". {\nforward . service://ns/dns 192.0.2.2\n}"))
	if err != nil {
		t.Fatal(err)
	}
	backend := health.Upstream{Addr: netip.MustParseAddrPort("192.0.2.1:53")}
	d := daemon{sources: map[string]*source{"service://ns/dns": {
		Source: corefile.Source{Service: &corefile.Service{Namespace: "ns", Name: "dns"}}, backends: []health.Upstream{backend},
	}}}
	s, err := d.openSource(config.Resolver.Blocks[0].Forwards[0].Upstreams, config)
	if got, _ := s.list(); err != nil || len(got) != 2 || got[0] != backend || got[1].Tier != health.Fallback {
		t.Errorf("got %v, %v", got, err)
	}
}

// Series appear as they are used, so this reads the names from the source.
func TestManualListsEveryMetric(t *testing.T) {
	var manual, source []byte
	err := fs.WalkDir(os.DirFS("../.."), ".", func(path string, _ fs.DirEntry, err error) error {
		var text []byte
		switch {
		case err != nil, strings.HasSuffix(path, "_test.go"):
		case strings.HasPrefix(path, "docs/") && strings.HasSuffix(path, ".md"):
			text, err = os.ReadFile("../../" + path)
			manual = append(manual, text...)
		case strings.HasSuffix(path, ".go"):
			text, err = os.ReadFile("../../" + path)
			source = append(source, text...)
		}
		return err
	})
	names := regexp.MustCompile(`"((?:coredns|keeldns)_\w+)"`).FindAllSubmatch(source, -1)
	if err != nil || len(names) < 30 {
		t.Fatalf("found %d metrics: %v", len(names), err)
	}
	for _, name := range names {
		if !regexp.MustCompile("`" + string(name[1]) + "[`{]").Match(manual) {
			t.Errorf("the manual lacks %s", name[1])
		}
	}
}
