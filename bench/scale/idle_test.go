//go:build e2e && linux

package scale

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// idleTime is long enough for the runtime to return what the start-up used.
const idleTime = 30 * time.Second

// idle is what an agent costs while nobody asks it anything.
type idle struct {
	rss, private int
	cpu          float64 // as a share of one core
}

// measureIdle leaves the agents alone, but for one scrape, with their watches open.
func measureIdle(b *testing.B, scenarios []*scenario) {
	before := make([]time.Duration, len(scenarios))
	for i, s := range scenarios {
		before[i] = s.agent.cpuTime(b)
		s.agent.scrape(b)
	}
	time.Sleep(idleTime)
	for i, s := range scenarios {
		s.idle = idle{
			rss: s.agent.memory(b, "VmRSS"), private: s.agent.memory(b, "RssAnon"),
			cpu: float64(s.agent.cpuTime(b)-before[i]) / float64(idleTime),
		}
	}
}

func (i idle) memory() string { return fmt.Sprintf("%s (%s)", size(i.rss), size(i.private)) }

// cpuTime reads the process's CPU clock, which unlike /proc is finer than a tick.
func (a *agent) cpuTime(b *testing.B) time.Duration {
	const schedulerClock = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^a.process.Pid<<3|schedulerClock), &used); err != nil {
		b.Fatal(err)
	}
	return time.Duration(used.Nano())
}

func (a *agent) scrape(b *testing.B) {
	client := http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(_ context.Context, network, addr string) (net.Conn, error) {
			return a.ns.Dial(&net.Dialer{}, network, netip.MustParseAddrPort(addr))
		},
	}}
	response, err := client.Get("http://127.0.0.1:9253/metrics")
	if err != nil {
		b.Fatal(err)
	}
	defer response.Body.Close()
	if _, err := io.Copy(io.Discard, response.Body); err != nil {
		b.Fatal(err)
	}
}
