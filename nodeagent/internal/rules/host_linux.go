package rules

import (
	"slices"
	"time"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"
)

const (
	// setStreams has the source ports of the host's untracked TCP connections.
	setStreams = "streams"
	// streamTime is how long an idle one stays untracked. It must be longer than the
	// daemon keeps one open.
	streamTime = 5 * time.Minute
	// setExempt has the users who are not intercepted, because a socket of theirs was
	// bound to a link.
	setExempt  = "exempt"
	exemptTime = 5 * time.Minute
)

// hostArrivals is for UDP queries that come through lo. One of the host's is past its
// NAT by the time that its socket can be looked for, so the first to find none revokes
// the lease for the rest.
func (b *builder) hostArrivals() *chain {
	arrivals := b.chain("host_arrivals")
	if b.listening == nil {
		return arrivals
	}
	arrivals.add(tagLooped.is(), accept)
	arrivals.add(b.listening, accept)
	for _, f := range b.families() {
		arrivals.add(f.leased(), f.daddr.deleteFrom(f.alive()))
	}
	return arrivals
}

// hostReplies is for the daemon's replies through lo.
func (b *builder) hostReplies(own *chain) {
	own.add(udp, notrack, accept)
	for _, f := range b.families() {
		own.add(f.is, tcp, refusal, f.saddr.deleteFrom(f.alive()))
	}
	own.add(tcp, dport.in(setStreams), notrack, accept)
}

// hostQueries untracks TCP as well as UDP, because kube-proxy's nftables mode
// rejects a new tracked flow from the host that is still addressed to a ClusterIP
// after DNAT. The choice made for a SYN is remembered by source port.
func (b *builder) hostQueries() *chain {
	b.sets = append(b.sets, set{name: setStreams, key: nftables.TypeInetService, size: 1<<16 - 1})
	queries, own := b.chain("host_queries"), b.chain("own_queries")
	b.output.add(toDNS, mark.isNot(word(b.UpstreamMark)...), jump(queries))
	for _, ip := range b.Local {
		queries.add(to(ip), goTo(own))
	}
	wanted := []term{mark.is(word(b.ProbeMark)...)}
	for i, f := range b.families() {
		leased := join(f.leased(), toHost)
		if b.gates != nil {
			leased = join(leased, nfproto.notIn(b.gates[i].answering))
		}
		wanted = append(wanted, leased)
	}
	remember := sport.keepIn(setStreams, streamTime)
	for _, match := range wanted {
		own.add(udp, match, notrack, accept)
		own.add(match, tcp, opening, remember, notrack, accept)
	}
	own.add(tcp, opening, sport.deleteFrom(setStreams), accept)
	own.add(tcp, sport.in(setStreams), remember, notrack, accept)
	return queries
}

// interception never takes a query for one of the node's own addresses: a stub
// there would send it back to us.
func (b *builder) interception(queries *chain) {
	for _, l := range slices.Concat(b.Listeners, b.Retired) {
		b.output.add(from(l.Addr()), udp, sport.is(port(l.Port())...), notToLease, servedZone.set())
	}
	if len(b.Listeners) == 0 {
		return
	}
	nat := b.hooked("intercept", natChain, unix.NF_INET_LOCAL_OUT, beforeKubeProxy)
	b.boundSockets(queries, nat)
	leased, revoke := nfproto.in(setIntercepting), nfproto.deleteFrom(setIntercepting)
	for _, l := range b.Listeners {
		b.output.add(from(l.Addr()), tcp, sport.is(port(l.Port())...), refusal, revoke)
		// Refused at once, a stub resolver asks again instead of waiting 5 s.
		b.output.add(unreachable(l), servedZone.set())
		if b.listening != nil {
			arriving := join(to(l.Addr()), udp, dport.is(port(l.Port())...), fromHost)
			b.prerouting.add(arriving, b.listening, accept)
			b.prerouting.add(arriving, revoke)
		}
		for _, ns := range b.Nameservers {
			if ns.Is4() != l.Addr().Is4() {
				continue
			}
			// UDP reads the lease once, so that zone and DNAT cannot disagree.
			queries.add(to(ns), udp, offHost, leased, servedZone.set())
			nat.add(udp, toDNS, to(ns), servedZone.is(), dnat(l))
			// A connection that is older than conntrack looks new to it, so only a SYN counts.
			nat.add(tcp, opening, toDNS, to(ns), offHost, mark.isNot(word(b.UpstreamMark)...), leased, dnat(l))
		}
	}
}

// boundSockets spares those who use SO_BINDTODEVICE, and so cannot reach loopback.
// No rule can see that option, so it shows only when a translated packet is about to
// leave the node. That packet is dropped, which fails a UDP send at once, and the
// user's retry goes where it was sent.
func (b *builder) boundSockets(queries, nat *chain) {
	b.sets = append(b.sets, set{name: setExempt, key: nftables.TypeUID, size: smallSet})
	queries.add(user.in(setExempt), accept)
	nat.add(tcp, toDNS, user.in(setExempt), accept)
	strays := b.hooked("strays", filterChain, unix.NF_INET_POST_ROUTING, first)
	for _, l := range b.Listeners {
		strays.add(to(l.Addr()), offHost, dport.is(port(l.Port())...), user.keepIn(setExempt, exemptTime), drop)
	}
}
