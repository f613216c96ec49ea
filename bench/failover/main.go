// Failover measures what failing upstreams cost a client of keeldns.
//
// For each fault it starts two upstreams on loopback and a fresh keeldns, and
// sends unique names on a fixed schedule from a client that never retries. It
// prints a table, and fails if a query fails or a target is missed. Run it on an
// otherwise idle machine: it reports the slowest answer, so any pause shows.
package main

import (
	"bufio"
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/internal/dnstest"
	"github.com/keeldns/keeldns/internal/load"
)

type bench struct {
	dir      string
	duration time.Duration
	log      io.Writer
}

func main() {
	duration := flag.Duration("duration", 10*time.Second, "length of each row")
	only := flag.String("only", "", "run only the rows whose name contains this `text`")
	verbose := flag.Bool("v", false, "show the log of keeldns")
	flag.Parse()
	b := bench{duration: *duration, log: io.Discard}
	if *verbose {
		b.log = os.Stderr
	}
	if err := b.run(*only); err != nil {
		fmt.Fprintln(os.Stderr, "failover:", err)
		os.Exit(1)
	}
}

func (b *bench) run(only string) (err error) {
	if b.dir, err = os.MkdirTemp("", "keeldns-failover"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if out, err := exec.Command("go", "build", "-o", b.dir, "github.com/keeldns/keeldns/cmd/keeldns").CombinedOutput(); err != nil {
		return fmt.Errorf("building keeldns: %w\n%s", err, out)
	}

	fmt.Println("| Fault | Queries | Failed | p99 | Slowest | Upstream load | Target |\n|---|--:|--:|--:|--:|--:|---|")
	ran, missed := 0, 0
	for _, r := range rows {
		if !strings.Contains(r.name, only) {
			continue
		}
		result, upstreamLoad, err := b.measure(r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.name, err)
		}
		target, met := r.judge(result, upstreamLoad)
		if ran++; !met {
			missed++
			target += ": MISSED"
		}
		fmt.Printf("| %s | %d | %d | %.1f ms | %.1f ms | %.3fx | %s |\n", r.name, result.Sent, result.Failed(),
			result.Quantile(0.99).Seconds()*1000, result.Quantile(1).Seconds()*1000, upstreamLoad, target)
	}
	switch {
	case ran == 0:
		return fmt.Errorf("no row has %q in its name", only)
	case missed > 0:
		return fmt.Errorf("%d of %d rows missed their target", missed, ran)
	}
	return nil
}

func (r row) judge(result load.Result, upstreamLoad float64) (target string, met bool) {
	met = result.Failed() == 0
	switch {
	case r.slowest > 0:
		return fmt.Sprintf("%d ms", r.slowest.Milliseconds()), met && result.Quantile(1) <= r.slowest
	case r.load > 0:
		return fmt.Sprintf("%.2fx", r.load), met && upstreamLoad <= r.load
	}
	return "never overruled", met
}

func (b *bench) measure(r row) (result load.Result, upstreamLoad float64, err error) {
	var upstreams [2]*dnstest.Server
	for i, script := range r.scripts {
		if script == nil {
			script = healthy
		}
		if upstreams[i], err = dnstest.Start("127.0.0.1", script); err != nil {
			return result, 0, err
		}
		defer upstreams[i].Close()
	}
	addr, stop, err := b.startDaemon(upstreams, r.ordered)
	if err != nil {
		return result, 0, err
	}
	defer func() { err = errors.Join(err, stop()) }()

	defer time.AfterFunc(b.duration/5, func() {
		for i, fault := range r.faults {
			if fault != nil {
				upstreams[i].Set(fault)
			}
		}
	}).Stop()
	plan := load.Plan{
		Rate: cmp.Or(r.rate, 500), Duration: b.duration, Timeout: 5 * time.Second, Good: r.good,
		Name: func(i int) string { return fmt.Sprintf("q%d.bench.test.", i) },
		Dial: func() (*dns.Conn, error) { return dns.Dial("udp", addr) },
	}
	if plan.Good == nil {
		plan.Good = isHealthy
	}
	result = load.Run(plan)
	return result, float64(upstreams[0].Queries.Load()+upstreams[1].Queries.Load()) / float64(result.Sent), nil
}

// startDaemon returns as soon as keeldns listens, so that it has had no time to
// learn about its upstreams.
func (b *bench) startDaemon(upstreams [2]*dnstest.Server, ordered bool) (addr string, stop func() error, err error) {
	listen, err := dnstest.FreeAddr("127.0.0.1")
	if err != nil {
		return "", nil, err
	}
	policy := "random"
	if ordered {
		policy = "sequential"
	}
	corefile := filepath.Join(b.dir, "Corefile")
	text := fmt.Sprintf(".:%d {\nbind %v\ncache 30\nforward . %v %v {\npolicy %s\n}\n}\n", listen.Port(), listen.Addr(), upstreams[0].Addr, upstreams[1].Addr, policy)
	if err := os.WriteFile(corefile, []byte(text), 0o600); err != nil {
		return "", nil, err
	}

	cmd := exec.Command(filepath.Join(b.dir, "keeldns"), "-conf", corefile)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return "", nil, err
	}
	if err := cmd.Start(); err != nil {
		return "", nil, err
	}
	var last string
	for lines := bufio.NewScanner(io.TeeReader(stderr, b.log)); lines.Scan(); {
		if last = lines.Text(); strings.Contains(last, `"msg":"serving"`) {
			go func() { _, _ = io.Copy(b.log, stderr) }() // until Wait closes the pipe
			return listen.String(), func() error { return errors.Join(cmd.Process.Signal(os.Interrupt), cmd.Wait()) }, nil
		}
	}
	return "", nil, fmt.Errorf("keeldns did not start: %s: %w", last, cmd.Wait())
}
