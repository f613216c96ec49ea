package doctor

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/keeldns/keeldns/internal/handover"
	"github.com/keeldns/keeldns/internal/leftover"
)

// httpAddresses are those of metrics, health and the like.
func (s setup) httpAddresses() []netip.AddrPort {
	if s.config == nil {
		if s.installed {
			return nil
		}
		return parseListeners([]string{defaultMetricsPort})
	}
	return parseListeners(slices.Concat(s.config.Metrics, s.config.Health, s.config.Ready, s.config.Pprof))
}

func parseListeners(list []string) (addrs []netip.AddrPort) {
	for _, text := range list {
		host, port, _ := net.SplitHostPort(text)
		if host == "localhost" {
			host = "127.0.0.1"
		}
		if addr, err := netip.ParseAddrPort(net.JoinHostPort(cmp.Or(host, "0.0.0.0"), port)); err == nil && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (e *exam) ports(_ context.Context, r *result) error {
	if e.setup.plainPod {
		return skip("keeldns runs in a pod with ports of its own")
	}
	served := e.setup.listeners()
	if e.setup.intercepts() {
		served = append(served, netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), interceptPort))
	}
	running := e.node.claimed(func(a netip.AddrPort) bool { return slices.Contains(served, a) })
	for _, addr := range served {
		e.clash(r, addr, e.node.claimed(func(a netip.AddrPort) bool { return handover.Overlap(a, addr) }), "UDP", "TCP")
	}
	for _, addr := range e.setup.httpAddresses() {
		e.clash(r, addr, running, "TCP")
	}
	r.note(listed(texts(append(served, e.setup.httpAddresses()...))))
	return nil
}

// clash reports the sockets in the way of addr that are not keeldns's. One whose
// process is hidden is taken to be keeldns's if that is expected there.
func (e *exam) clash(r *result, addr netip.AddrPort, expected bool, protocols ...string) {
	var held []string
	var nodeCache bool
	for _, s := range e.node.sockets {
		// 0.0.0.0 is IPv4's alone, unless it is ours, which means both families.
		apart := s.addr.Addr().Is4() && addr.Addr().Is6() && !addr.Addr().IsUnspecified()
		if apart || !slices.Contains(protocols, s.protocol) || !handover.Overlap(s.addr, addr) {
			continue
		}
		who := "a process that is hidden from here"
		switch p := e.node.holder(s); {
		case p == nil && expected, p != nil && e.node.isDaemon(*p):
			continue
		case p != nil:
			who, nodeCache = p.String(), nodeCache || p.name == "node-cache"
		}
		if text := fmt.Sprintf("%s holds %s %v", who, s.protocol, s.addr); !slices.Contains(held, text) {
			held = append(held, text)
		}
	}
	if len(held) == 0 {
		return
	}
	fix := fmt.Sprintf("Stop that program, or bind it to its own addresses only. \"ss -lnptu sport = :%d\" names it.", addr.Port())
	switch {
	case nodeCache:
		fix = "NodeLocal DNSCache runs here. Replace it as docs/migration.md describes, and do not install keeldns beside it."
	case len(protocols) == 1:
		fix = "Give keeldns another port: the chart's metricsPort, or the Corefile's prometheus, health or ready line."
	}
	r.add(Finding{Code: PortClash, Severity: Error, Subject: addr.String(), Evidence: strings.Join(held, "; "), Fix: fix})
}

// link is a network interface and its addresses.
type link struct {
	name     string
	loopback bool
	prefixes []netip.Prefix
}

func links() ([]link, error) {
	interfaces, err := net.Interfaces()
	var all []link
	for _, i := range interfaces {
		l := link{name: i.Name, loopback: i.Flags&net.FlagLoopback != 0}
		addrs, err := i.Addrs()
		if err != nil {
			return nil, fmt.Errorf("list the addresses of %s: %w", i.Name, err)
		}
		for _, a := range addrs {
			if prefix, err := netip.ParsePrefix(a.String()); err == nil {
				l.prefixes = append(l.prefixes, prefix)
			}
		}
		all = append(all, l)
	}
	return all, err
}

// addresses looks for a local IP that means something else on this node.
func (e *exam) addresses(_ context.Context, r *result) error {
	if len(e.setup.localIPs) == 0 {
		return skip("keeldns adds no address to the node")
	}
	all, err := links()
	for _, ip := range e.setup.localIPs {
		for _, l := range all {
			// The other checks say more about these.
			if l.loopback || l.name == leftover.DefaultLink || ipvsOwner(l.name) != "" {
				continue
			}
			for _, prefix := range l.prefixes {
				f := Finding{Code: AddressClash, Severity: Error, Subject: ip.String(), Fix: "Choose an address that nothing else uses, in the chart's localIPs or in -localip and bind."}
				switch {
				case prefix.Addr() == ip:
					f.Evidence = fmt.Sprintf("it is already the address of %s, so something else owns it and can take it away", l.name)
				case prefix.Contains(ip) && prefix.Masked().String() != "169.254.0.0/16": // which any unconfigured link gets
					f.Severity, f.Evidence = Warning, fmt.Sprintf("it is inside %v, the network of %s, where it would hide a neighbour", prefix.Masked(), l.name)
				default:
					continue
				}
				r.add(f)
			}
		}
	}
	r.note(listed(texts(e.setup.localIPs)))
	return err
}
