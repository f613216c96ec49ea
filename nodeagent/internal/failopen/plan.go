// Package failopen keeps the node's addresses and rules as a daemon wants them,
// beside a firewall, kube-proxy and other instances of itself.
//
// Invariants:
//   - The rules go in before the addresses, and a lease starts only after both.
//   - While nothing changes, nothing is written.
//   - An instance never overwrites the rules of a newer one that is running.
//   - Leases are renewed on a goroutine that never waits for netlink.
//   - Stopping leaves everything in place. Only [Cleanup] removes it.
package failopen

import (
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/keeldns/keeldns/nodeagent/internal/rules"
)

// The bounds of the table.
const (
	maxAddresses   = 16 // ours, and those that earlier daemons left
	maxFallback    = 4  // per family
	maxNameservers = 16
	maxRetired     = 4
)

// Routable reports whether a packet for ip can cross from one link to another.
func Routable(ip netip.Addr) bool {
	return ip.Zone() == "" && (ip.IsGlobalUnicast() || ip.Is4() && ip.IsLinkLocalUnicast())
}

// Plan is what the daemon wants of the rules. It is safe for concurrent use.
type Plan struct {
	// Bypass means that no lease is renewed. It is set before the Plan is first used.
	Bypass bool
	// SkipRules and SkipAddresses, set likewise, leave that part of the node as it is.
	// Leases are renewed even so, since an earlier daemon may have left rules.
	SkipRules, SkipAddresses bool

	// fixed has the fields that cannot change: all but Fallback, Source, Nameservers and Retired.
	fixed rules.Spec
	log   *slog.Logger

	mu              sync.Mutex
	fallback        []netip.AddrPort // best first, and bounded by maxAddresses more than is used
	source          string
	knowSource      bool
	nameservers     []netip.Addr
	knowNameservers bool

	withheld atomic.Bool
}

// NewPlan returns a plan that, until told otherwise, keeps the backends and the
// nameservers that it finds on the node.
func NewPlan(fixed rules.Spec, log *slog.Logger) *Plan { return &Plan{fixed: fixed, log: log} }

// Withhold says whether the local addresses go without a lease.
func (p *Plan) Withhold(on bool) { p.withheld.Store(on) }

// leased returns the listeners that are to have a lease.
func (p *Plan) leased() []netip.AddrPort {
	if p.Bypass {
		return nil
	}
	listeners := slices.Clone(p.fixed.Listeners)
	if !p.withheld.Load() {
		for _, ip := range p.fixed.Local {
			listeners = append(listeners, netip.AddrPortFrom(ip, rules.DNSPort))
		}
	}
	return listeners
}

// SetFallback replaces the backends of each family of which it is given a usable
// one. Those of another source go in any case.
func (p *Plan) SetFallback(source string, backends []netip.AddrPort) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if source = recorded(source); source != p.source {
		p.fallback = nil
	}
	p.source, p.knowSource = source, true
	p.fallback = choose(backends, p.fallback, p.fixed.Local, maxFallback+maxAddresses)
}

func recorded(source string) string { return source[:min(len(source), rules.MaxSource)] }

// choose returns, for each family, the first usable backends of preferred or, if
// it has none, of otherwise.
func choose(preferred, otherwise []netip.AddrPort, local []netip.Addr, limit int) []netip.AddrPort {
	var chosen []netip.AddrPort
	for _, is4 := range []bool{true, false} {
		var family []netip.AddrPort
		for _, list := range [][]netip.AddrPort{preferred, otherwise} {
			if len(family) > 0 {
				break
			}
			for _, b := range list {
				ip := b.Addr().Unmap()
				b = netip.AddrPortFrom(ip, b.Port())
				if len(family) < limit && ip.Is4() == is4 && Routable(ip) && b.Port() != 0 && !slices.Contains(local, ip) && !slices.Contains(family, b) {
					family = append(family, b)
				}
			}
		}
		chosen = append(chosen, family...)
	}
	return chosen
}

// SetNameservers replaces the nameservers to intercept, and logs those it cannot.
func (p *Plan) SetNameservers(nameservers []netip.Addr) {
	var usable []netip.Addr
	for _, ip := range nameservers {
		ip = ip.Unmap()
		var reason string
		switch {
		case slices.Contains(usable, ip):
		case !Routable(ip) || slices.Contains(p.fixed.Local, ip):
			reason = "it is a local stub, or is reached through one link only"
		case !slices.ContainsFunc(p.fixed.Listeners, func(l netip.AddrPort) bool { return l.Addr().Is4() == ip.Is4() }):
			reason = "there is no host listener of its address family"
		case len(usable) == maxNameservers:
			reason = "there are too many nameservers"
		default:
			usable = append(usable, ip)
		}
		if reason != "" {
			p.log.Warn("nameserver is not intercepted", "nameserver", ip, "reason", reason)
		}
	}
	slices.SortFunc(usable, netip.Addr.Compare)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.nameservers, p.knowNameservers = usable, true
}

// spec returns the rules to follow previous, on a node where keeldns owns the
// addresses given. Those that are no longer configured keep their rules, because
// a pod keeps the resolv.conf that it started with.
//
// Every list is sorted, so that two instances that agree want the same rules.
func (p *Plan) spec(previous rules.Spec, owned []netip.Addr) rules.Spec {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.fixed
	if len(s.Local) == 0 { // the pods are another instance's to serve
		s.Tracked = previous.Tracked
	}
	s.Local = slices.Clone(s.Local)
	for _, ip := range owned {
		if len(s.Local) < maxAddresses && !slices.Contains(s.Local, ip) {
			s.Local = append(s.Local, ip)
		}
	}
	slices.SortFunc(s.Local, netip.Addr.Compare)

	if s.Source = previous.Source; p.knowSource && p.source != previous.Source {
		s.Source, previous.Fallback = p.source, nil
	}
	s.Fallback = slices.DeleteFunc(choose(p.fallback, previous.Fallback, s.Local, maxFallback), func(b netip.AddrPort) bool {
		return !slices.ContainsFunc(s.Local, func(ip netip.Addr) bool { return ip.Is4() == b.Addr().Is4() })
	})
	slices.SortFunc(s.Fallback, netip.AddrPort.Compare)

	s.Nameservers = p.nameservers
	if !p.knowNameservers && len(s.Listeners) > 0 {
		s.Nameservers = previous.Nameservers[:min(len(previous.Nameservers), maxNameservers)]
	}
	for _, l := range slices.Concat(previous.Listeners, previous.Retired) {
		if len(s.Retired) < maxRetired && !slices.Contains(s.Listeners, l) && !slices.Contains(s.Retired, l) {
			s.Retired = append(s.Retired, l)
		}
	}
	slices.SortFunc(s.Retired, netip.AddrPort.Compare)
	return s
}

// unprotected returns the configured addresses for which s has no backend.
func (p *Plan) unprotected(s rules.Spec) []netip.Addr {
	return slices.DeleteFunc(slices.Clone(p.fixed.Local), func(ip netip.Addr) bool {
		return slices.ContainsFunc(s.Fallback, func(b netip.AddrPort) bool { return b.Addr().Is4() == ip.Is4() })
	})
}
