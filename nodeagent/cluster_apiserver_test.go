//go:build e2e && linux

package nodeagent

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
)

const (
	isolatedEnv = "KEELDNS_TEST_ISOLATED"
	apiURL      = "https://127.0.0.1:6443"
)

// sharedAPI is started by the first test that needs it.
var sharedAPI *apiServer

// TestMain runs the tests again in a network namespace of their own.
func TestMain(m *testing.M) {
	run := reexecIsolated
	if os.Getenv(isolatedEnv) != "" {
		run = func() (int, error) { return runIsolated(m) }
	}
	code, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, "these tests need root, for a network namespace:", err)
		code = 1
	}
	os.Exit(code)
}

func reexecIsolated() (int, error) {
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), isolatedEnv+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGKILL}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), nil
	}
	return 0, err
}

func runIsolated(m *testing.M) (int, error) {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return 0, err
	}
	if err := netlink.LinkSetUp(lo); err != nil {
		return 0, err
	}
	code := m.Run()
	if sharedAPI != nil {
		sharedAPI.server.kill()
		sharedAPI.etcd.kill()
		os.RemoveAll(sharedAPI.dir)
	}
	return code, nil
}

// daemon is a child process that cannot outlive the tests.
type daemon struct {
	process *os.Process
	exited  chan struct{}
}

func startDaemon(tb testing.TB, dir, program string, args ...string) *daemon {
	tb.Helper()
	log, err := os.Create(filepath.Join(dir, program+".log"))
	if err != nil {
		tb.Fatal(err)
	}
	defer log.Close()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = dir, log, log
	cmd.Env = []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH} // and no proxy settings
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started, exited := make(chan error), make(chan struct{})
	go func() {
		defer close(exited)
		runtime.LockOSThread() // Pdeathsig follows the thread
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	if err := <-started; err != nil {
		tb.Fatal(err)
	}
	return &daemon{cmd.Process, exited}
}

func (d *daemon) kill() {
	if d != nil {
		_ = d.process.Kill()
		<-d.exited
	}
}

// apiServer is a real kube-apiserver and etcd, with no controllers. Each user's
// token is its name: "admin" may do anything, and the others what grant allows.
type apiServer struct {
	dir          string
	etcd, server *daemon
	client       *http.Client
	ready        bool
}

func realAPI(tb testing.TB) *apiServer {
	tb.Helper()
	if sharedAPI != nil {
		if !sharedAPI.ready {
			tb.Fatal("the API server failed to start in an earlier test")
		}
		return sharedAPI
	}
	dir, err := os.MkdirTemp("", "keeldns-apiserver")
	if err != nil {
		tb.Fatal(err)
	}
	// The server has not yet made its certificate. Agents do verify it.
	transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}
	s := &apiServer{dir: dir, client: &http.Client{Transport: transport, Timeout: 30 * time.Second}}
	sharedAPI = s

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		tb.Fatal(err)
	}
	der, err := x509.MarshalECPrivateKey(key)
	if err != nil {
		tb.Fatal(err)
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "sa.key"), pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der}), 0o600),
		os.WriteFile(filepath.Join(dir, "tokens"), []byte("admin,admin,0,system:masters\nagent,agent,1\nstranger,stranger,2\n"), 0o600),
	); err != nil {
		tb.Fatal(err)
	}
	s.etcd = startDaemon(tb, dir, "etcd", "--data-dir=etcd", "--unsafe-no-fsync",
		"--listen-client-urls=http://127.0.0.1:2379", "--advertise-client-urls=http://127.0.0.1:2379",
		"--listen-peer-urls=http://127.0.0.1:2380")
	s.start(tb)
	s.grantSlices(tb, "agent")
	s.grantNodes(tb, "agent")
	return s
}

func (s *apiServer) start(tb testing.TB) {
	tb.Helper()
	s.ready = false
	s.server = startDaemon(tb, s.dir, "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--cert-dir=.", "--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-cluster-ip-range=10.96.0.0/16",
		// Without controllers nothing would remove a new Node's not-ready taint.
		"--disable-admission-plugins=TaintNodesByCondition",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key")
	eventually(tb, "the API server to be ready", func() bool {
		select {
		case <-s.server.exited:
			log, _ := os.ReadFile(filepath.Join(s.dir, "kube-apiserver.log"))
			tb.Fatalf("kube-apiserver exited:\n%s", log[max(0, len(log)-4000):])
		default:
		}
		_, err := s.try("admin", http.MethodGet, "/readyz", "")
		return err == nil
	})
	s.ready = true
}

// try sends one request. The body is JSON, and for PATCH a merge patch.
func (s *apiServer) try(user, method, path, body string) (string, error) {
	req, err := http.NewRequest(method, apiURL+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Authorization", "Bearer "+user)
	req.Header.Set("Content-Type", "application/json")
	if method == http.MethodPatch {
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, path, resp.Status, reply)
	}
	return string(reply), err
}

func (s *apiServer) do(tb testing.TB, method, path, body string) string {
	tb.Helper()
	reply, err := s.try("admin", method, path, body)
	if err != nil {
		tb.Fatal(err)
	}
	return reply
}

func (s *apiServer) grantSlices(tb testing.TB, user string) {
	tb.Helper()
	s.grant(tb, user, "namespaces/kube-system/", "Role", slicesPath,
		`{"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}`)
}

func (s *apiServer) grantNodes(tb testing.TB, user string) {
	tb.Helper()
	s.grant(tb, user, "", "ClusterRole", nodesPath, `{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get", "list", "watch"]}`)
}

// grant gives user a rule, and waits until it may read the path probe.
func (s *apiServer) grant(tb testing.TB, user, scope, kind, probe, rule string) {
	tb.Helper()
	path := "/apis/rbac.authorization.k8s.io/v1/" + scope + strings.ToLower(kind)
	s.do(tb, http.MethodPost, path+"s", fmt.Sprintf(`{"metadata": {"name": %q}, "rules": [%s]}`, user, rule))
	s.do(tb, http.MethodPost, path+"bindings", fmt.Sprintf(`{"metadata": {"name": %[1]q},
		"roleRef": {"kind": %[2]q, "name": %[1]q}, "subjects": [{"kind": "User", "name": %[1]q}]}`, user, kind))
	eventually(tb, "the grant to apply", func() bool {
		_, err := s.try(user, http.MethodGet, probe, "")
		return err == nil
	})
}

// eventually polls. Its limit only keeps a failure from hanging.
func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			tb.Fatal("gave up waiting for " + what)
		}
	}
}
