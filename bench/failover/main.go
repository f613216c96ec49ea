// Failover measures what failing upstreams cost a client of keeldns.
//
// For each fault it starts two upstreams on loopback and a fresh keeldns, and
// sends unique names on a fixed schedule from a client that never retries. It
// prints a table, and fails if a query fails or a target is missed. Run it on an
// otherwise idle machine: it reports the slowest answer, so any pause shows.
package main

import (
	"bufio"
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

	"github.com/keeldns/keeldns/bench/internal/faults"
	"github.com/keeldns/keeldns/internal/dnstest"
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
	for _, r := range faults.Rows {
		if !strings.Contains(r.Name, only) {
			continue
		}
		result, err := b.measure(r)
		if err != nil {
			return fmt.Errorf("%s: %w", r.Name, err)
		}
		target, met := r.Judge(result)
		if ran++; !met {
			missed++
			target += ": MISSED"
		}
		fmt.Printf("| %s | %d | %d | %.1f ms | %.1f ms | %.3fx | %s |\n", r.Name, result.Sent, result.Failed(),
			result.Quantile(0.99).Seconds()*1000, result.Quantile(1).Seconds()*1000, result.UpstreamLoad, target)
	}
	switch {
	case ran == 0:
		return fmt.Errorf("no row has %q in its name", only)
	case missed > 0:
		return fmt.Errorf("%d of %d rows missed their target", missed, ran)
	}
	return nil
}

func (b *bench) measure(r faults.Row) (outcome faults.Outcome, err error) {
	var upstreams [2]*dnstest.Server
	for i, script := range r.Scripts() {
		if upstreams[i], err = dnstest.Start("127.0.0.1", script); err != nil {
			return outcome, err
		}
		defer upstreams[i].Close()
	}
	addr, stop, err := b.startDaemon(upstreams, r.Ordered)
	if err != nil {
		return outcome, err
	}
	outcome = r.Run(upstreams, b.duration, func() (*dns.Conn, error) { return dns.Dial("udp", addr) })
	return outcome, stop()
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
