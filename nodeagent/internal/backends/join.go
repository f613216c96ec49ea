package backends

import (
	"cmp"
	"net/netip"
	"slices"
)

// routeSamples bounds the addresses of a family that are tried for a route.
const routeSamples = 8

// join merges a Service's slices into one endpoint per backend, in no
// particular order. The result does not depend on the order of the slices.
func join(all []Slice, routable func(netip.AddrPort) bool) []*endpoint {
	size := 0
	for _, s := range all {
		size += s.Len()
	}
	byAddr := make(map[netip.AddrPort]*endpoint, size)
	for _, s := range all {
		for i := range s.endpoints {
			e := &s.endpoints[i]
			if rival := byAddr[e.addr]; rival == nil || supersedes(e, rival) {
				byAddr[e.addr] = e
			}
		}
	}
	var v4, v6 []*endpoint
	for addr, e := range byAddr {
		if addr.Addr().Is4() {
			v4 = append(v4, e)
		} else {
			v6 = append(v6, e)
		}
	}
	if len(v4) == 0 || len(v6) == 0 {
		return append(v4, v6...)
	}
	switch has4, has6 := hasRoute(v4, routable), hasRoute(v6, routable); {
	case has4 && !has6:
		return v4
	case has6 && !has4:
		return v6
	}
	// Both families work, or the node has no routes yet. A pod that is in
	// both counts once, by its IPv4 address.
	pods := make(map[string]bool, len(v4))
	for _, e := range v4 {
		pods[e.pod] = true
	}
	return append(v4, slices.DeleteFunc(v6, func(e *endpoint) bool { return e.pod != "" && pods[e.pod] })...)
}

// supersedes settles two listings of one address, which arise when an endpoint
// moves between slices or a new pod takes the address of one that is leaving.
func supersedes(a, b *endpoint) bool {
	return cmp.Or(
		cmp.Compare(a.state, b.state),
		cmp.Compare(a.pod, b.pod),
		cmp.Compare(b.node, a.node), // the listing that says more
		cmp.Compare(b.zone, a.zone),
		slices.Compare(b.forNodes, a.forNodes),
		slices.Compare(b.forZones, a.forZones),
	) < 0
}

// hasRoute reports whether this node can reach a family. It tries several
// addresses because the route to a dead node's pods may have been withdrawn.
func hasRoute(family []*endpoint, routable func(netip.AddrPort) bool) bool {
	slices.SortFunc(family, func(a, b *endpoint) int {
		return cmp.Or(cmp.Compare(a.state, b.state), a.addr.Compare(b.addr))
	})
	return slices.ContainsFunc(family[:min(len(family), routeSamples)], func(e *endpoint) bool {
		return routable(e.addr)
	})
}
