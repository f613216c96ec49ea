//go:build e2e && linux

// Package overload shows that one abusive client can neither push keeldns past
// 64 MiB nor cost another client a lookup. Run it as root:
//
//	go test -tags e2e -run '^$' -bench . -benchtime 1x ./bench/overload
package overload

import (
	"flag"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/bench/internal/rig"
	"github.com/keeldns/keeldns/internal/dnstest"
	"github.com/keeldns/keeldns/internal/load"
)

var duration = flag.Duration("duration", 12*time.Second, "how long each scenario lasts, from 5s to 25s")

const (
	mib       = 1 << 20
	memoryCap = 64 * mib
	usualRate = 500
	// patience is how long a stub resolver waits for a reply.
	patience = 5 * time.Second
)

func BenchmarkOverload(b *testing.B) {
	binary := rig.Build(b)
	for _, s := range scenarios {
		for _, rate := range []int{usualRate, 10 * usualRate} {
			b.Run(fmt.Sprintf("%s/%dqps", s.name, rate), func(b *testing.B) {
				s.run(b, binary, rig.Pace{Rate: rate, Duration: *duration})
			})
		}
	}
}

// corefile has the blocks of NodeLocal DNSCache, at the default sizes.
func corefile(clusterDNS *rig.Nameserver) (text string) {
	const block = "%s:53 {\n errors\n cache 30\n reload\n loop\n bind %v\n forward . %s\n prometheus %v\n}\n"
	for _, zone := range clusterZones {
		text += fmt.Sprintf(block, zone, rig.Listen.Addr(), clusterDNS.IP.String()+" {\n  force_tcp\n }", rig.Metrics)
	}
	return text + fmt.Sprintf(block, ".", rig.Listen.Addr(), "/etc/resolv.conf", rig.Metrics)
}

func (s scenario) run(b *testing.B, binary string, pace rig.Pace) {
	r := rig.New(b)
	servers := []*rig.Nameserver{r.AddNameserver(rig.Cluster), r.AddNameserver(rig.World), r.AddNameserver(rig.World)}
	r.SetCorefile(corefile(servers[0]))
	r.SetResolvConf(servers[1:]...)
	group := newCgroup(b, memoryCap)
	daemon := r.Start(group.command(binary)...)

	habits := s.habits()
	for _, h := range habits {
		h.warm(b, r.Polite)
	}
	for _, server := range servers {
		if server.Role == s.silent {
			server.Set(dnstest.Silent)
		}
	}

	var all sync.WaitGroup
	all.Go(func() {
		if err := s.abuse(r.Rude, pace); err != nil {
			b.Errorf("the abuse fell short: %v", err)
		}
	})
	results := make([]load.Result, len(habits))
	for i, h := range habits {
		all.Go(func() { results[i] = h.run(r.Polite, pace.Duration) })
	}
	rig.Pace{Rate: 1, Duration: pace.Duration}.Each(func(int) {
		if _, err := daemon.Scrape(); err != nil {
			b.Error(err)
		}
	})
	all.Wait()

	rss, err := daemon.PeakRSS()
	if err != nil {
		b.Fatalf("%v, with the cgroup at %d MiB", err, group.peak()/mib)
	}
	metrics, err := daemon.Scrape()
	if err != nil || metrics[s.evidence] == 0 {
		b.Errorf("%s did not rise (%v)", s.evidence, err)
	}
	report(b, rss, group.peak(), habits, results)
}

func report(b *testing.B, rss, charged int64, habits []habit, results []load.Result) {
	var cached, uncached load.Result
	var failed int
	for i, result := range results {
		h, sum := habits[i], &uncached
		if h.cached {
			sum = &cached
		}
		sum.Took = append(sum.Took, result.Took...)
		if failed += result.Failed(); result.Failed() > 0 {
			b.Errorf("of %d queries like %s over %s, %d got no reply and %d a bad one; the median took %v and the slowest %v",
				result.Sent, h.name(0), h.network, result.Lost, result.Wrong, result.Quantile(0.5), result.Quantile(1))
		}
	}
	p99 := func(r load.Result) float64 {
		slices.Sort(r.Took)
		return r.Quantile(0.99).Seconds() * 1000
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(rss)/mib, "rss-MiB")
	b.ReportMetric(float64(charged)/mib, "cgroup-MiB")
	b.ReportMetric(float64(failed), "failed")
	b.ReportMetric(p99(cached), "cached-p99-ms")
	b.ReportMetric(p99(uncached), "uncached-p99-ms")
	if max(rss, charged) >= memoryCap {
		b.Errorf("the peak RSS was %d MiB and the cgroup's peak %d MiB; both must be under %d", rss/mib, charged/mib, memoryCap/mib)
	}
}

// habit is one kind of query that the polite client keeps sending.
type habit struct {
	network string
	rate    int
	prefix  string
	zones   []string
	// cached means one name in each zone, and otherwise every name is new.
	cached bool
}

func (s scenario) habits() []habit {
	healthy := slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return roleOf(zone) == s.silent })
	return []habit{
		{"udp", 100, "hot", zones, true},
		{"tcp", 20, "hot", zones, true},
		{"tcp", 5, rig.Large + "-hot", zones, true},
		{"udp", 100, "udp", healthy, false},
		{"tcp", 20, "tcp", healthy, false},
	}
}

func (h habit) name(i int) string {
	zone := h.zones[i%len(h.zones)]
	if h.cached {
		return h.prefix + "." + zone
	}
	return fmt.Sprintf("%s%d.%s", h.prefix, i, zone)
}

func right(reply *dns.Msg) bool {
	return slices.ContainsFunc(zones, func(zone string) bool {
		return roleOf(zone).Gave(reply) && dns.IsSubDomain(zone, reply.Question[0].Name)
	})
}

// warm asks twice for each cached name, which makes it popular.
func (h habit) warm(b *testing.B, c rig.Client) {
	for i := 0; h.cached && i < 2*len(h.zones); i++ {
		if reply, err := c.Ask(h.network, h.name(i), patience); err != nil || !right(reply) {
			b.Fatalf("%s failed before any abuse (%v)", h.name(i), err)
		}
	}
}

func (h habit) run(c rig.Client, d time.Duration) load.Result {
	return load.Run(load.Plan{
		Rate: h.rate, Duration: d, Timeout: patience, Name: h.name, Good: right,
		Dial: func() (*dns.Conn, error) {
			conn, err := c.Dial(h.network)
			return &dns.Conn{Conn: conn}, err
		},
	})
}
