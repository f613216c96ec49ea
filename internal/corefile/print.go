package corefile

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/keeldns/keeldns/resolver"
)

// String returns the configuration as a Corefile with every default spelt out,
// and with variables, interfaces and CIDRs expanded. Parsing that gives an equal
// Config, apart from Notes and Places. What applies to the whole process is in the first block.
func (c *Config) String() string {
	var p printer
	for i, b := range c.Resolver.Blocks {
		if i > 0 {
			p.line()
		}
		p.open(b.Routes)
		p.switches(b)
		if b.Cache != nil {
			p.cache(b.Cache)
		}
		for _, f := range b.Forwards {
			p.forward(f, c.Sources[f.Upstreams])
		}
		if i == 0 {
			p.process(c)
		}
		p.end()
	}
	return p.text.String()
}

type printer struct {
	text  strings.Builder
	depth int
}

func (p *printer) line(words ...string) {
	p.text.WriteString(strings.Repeat("    ", p.depth) + strings.Join(words, " ") + "\n")
}

func (p *printer) lineIf(wanted bool, name string, args ...string) {
	if wanted {
		p.line(append([]string{name}, args...)...)
	}
}

func (p *printer) begin(words ...string) {
	p.line(append(words, "{")...)
	p.depth++
}

func (p *printer) end() {
	p.depth--
	p.line("}")
}

// open starts a server block. Its routes are every key on every address.
func (p *printer) open(routes []resolver.Route) {
	var keys, addrs []string
	for _, route := range routes {
		keys = append(keys, fmt.Sprintf("%s:%d", route.Zone, route.Addr.Port()))
		addrs = append(addrs, route.Addr.Addr().String())
	}
	p.begin(unique(keys)...)
	p.lineIf(len(addrs) > 0, "bind", unique(addrs)...)
}

func (p *printer) switches(b resolver.Block) {
	p.lineIf(b.Errors, "errors")
	p.lineIf(len(b.Log) > 0, "log", b.Log...)
	p.lineIf(b.LoadBalance, "loadbalance", "round_robin")
	p.lineIf(b.Loop, "loop")
}

func (p *printer) cache(c *resolver.Cache) {
	p.begin(append([]string{"cache"}, c.Zones...)...)
	p.cacheClass("success", c.Success)
	p.cacheClass("denial", c.Denial)
	p.line("prefetch", strconv.Itoa(c.Prefetch.Hits), duration(c.Prefetch.Gap), strconv.Itoa(c.Prefetch.Percent)+"%")
	mode := "immediate"
	if c.VerifyStale {
		mode = "verify"
	}
	p.line("serve_stale", duration(c.Stale), mode)
	p.line("servfail", duration(c.FailureTTL))
	p.lineIf(c.KeepTTL, "keepttl")
	p.end()
}

func (p *printer) cacheClass(name string, c resolver.CacheClass) {
	p.line(fmt.Sprintf("%s %d %d %d", name, c.Capacity, c.MaxTTL/time.Second, c.MinTTL/time.Second))
	p.lineIf(len(c.Disabled) > 0, "disable "+name, c.Disabled...)
}

func (p *printer) forward(f resolver.Forward, source Source) {
	p.begin("forward", f.From, source.words())
	p.lineIf(len(f.Except) > 0, "except", f.Except...)
	p.lineIf(source.Policy != PolicyDefault, "policy", policyNames[source.Policy])
	p.lineIf(f.ForceTCP, "force_tcp")
	p.lineIf(f.PreferUDP, "prefer_udp")
	p.line("max_concurrent", strconv.Itoa(f.MaxConcurrent))
	p.end()
}

func (p *printer) process(c *Config) {
	for _, addr := range c.Health {
		p.begin("health", addr)
		p.line("lameduck", duration(c.Lameduck))
		p.end()
	}
	for _, addr := range c.Ready {
		p.line("ready", addr)
	}
	for _, addr := range c.Metrics {
		p.line("prometheus", addr)
	}
	p.lineIf(c.Reload > 0, "reload", duration(c.Reload), duration(c.ReloadJitter))
}

// duration writes "1h" where time.Duration has "1h0m0s".
func duration(d time.Duration) string {
	return strings.Replace(strings.Replace(d.String(), "m0s", "m", 1), "h0m", "h", 1)
}
