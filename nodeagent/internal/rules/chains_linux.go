package rules

import (
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Priorities. kube-proxy translates destinations at -100 and sources at 100, in
// both of its modes, and the first translation of a flow is the only one.
const (
	first           = -400
	beforeConntrack = -300
	beforeKubeProxy = -110
	afterKubeProxy  = -90
	afterMasquerade = 110
	last            = math.MaxInt32 - 1
)

// streamTime is how long an idle TCP connection from the host stays untracked.
// It must be longer than the daemon keeps one open.
const streamTime = 5 * time.Minute

// exemptTime is how long a user who bound a socket to a link is not intercepted.
const exemptTime = 5 * time.Minute

const recordChain = "record"

type chain struct {
	name string
	// kind is empty for a chain that is only jumped to.
	kind     nftables.ChainType
	hook     uint32
	priority int32
	rules    []rule
}

type rule struct {
	exprs   term
	comment string
}

func (c *chain) add(terms ...term) { c.rules = append(c.rules, rule{exprs: join(terms...)}) }

// listening matches a packet for which a socket is bound to the very address.
var listening = term{&expr.Socket{Key: expr.SocketKeyWildcard, Register: 1}}.is(0)

// builder turns a Spec into chains. Every packet on the node runs through the
// hooked ones, so those do no more than send DNS packets on to the others.
type builder struct {
	Spec
	// listening is nil if the kernel cannot match sockets.
	listening term
	families  []family
	chains    []*chain
}

func build(spec Spec, listening term) []*chain {
	b := &builder{Spec: spec, listening: listening}
	if slices.ContainsFunc(spec.Local, netip.Addr.Is4) {
		b.families = append(b.families, ipv4)
	}
	if slices.ContainsFunc(spec.Local, netip.Addr.Is6) {
		b.families = append(b.families, ipv6)
	}
	record := b.chain(recordChain)
	for _, line := range spec.record() {
		record.rules = append(record.rules, note(line))
	}
	prerouting := b.hooked("prerouting", nftables.ChainTypeFilter, unix.NF_INET_PRE_ROUTING, beforeConntrack)
	output := b.hooked("output", nftables.ChainTypeFilter, unix.NF_INET_LOCAL_OUT, beforeConntrack)
	input := b.hooked("input_last", nftables.ChainTypeFilter, unix.NF_INET_LOCAL_IN, last)
	b.podQueries(prerouting)
	b.replies(output)
	b.interception(prerouting, output, b.hostQueries(output))
	b.fallback()
	b.firewallCounters(input)
	b.renewal(input)
	return b.chains
}

func note(line string) rule { return rule{exprs: verdict(expr.VerdictReturn, ""), comment: line} }

func (b *builder) chain(name string) *chain { return b.hooked(name, "", 0, 0) }

func (b *builder) hooked(name string, kind nftables.ChainType, hook uint32, priority int32) *chain {
	c := &chain{name: name, kind: kind, hook: hook, priority: priority}
	b.chains = append(b.chains, c)
	return c
}

// claim keeps a pod's UDP packet apart from any flow that was translated while
// the daemon was away. That is why a client that keeps one source port is pinned
// neither to a backend nor to a dead daemon.
func (b *builder) claim() term {
	if b.Tracked {
		return setZone
	}
	return notrack
}

func (b *builder) claimed() term {
	if b.Tracked {
		return inZone
	}
	return untracked
}

// podQueries gives the daemon a query if the lease holds and a socket waits.
func (b *builder) podQueries(prerouting *chain) {
	queries := b.chain("pod_queries")
	prerouting.add(udp, toDNS, goTo(queries.name))
	if b.listening != nil {
		// A host query is past its NAT by the time that its socket can be looked
		// for, so the first to find none revokes the lease for the rest.
		looped := b.chain("host_arrivals")
		queries.add(fromHost, goTo(looped.name))
		for _, f := range b.families {
			looped.add(f.leased(), b.listening, accept)
			looped.add(f.leased(), f.daddr.deleteFrom(f.alive))
		}
	} else {
		queries.add(fromHost, accept)
	}
	// TCP stays tracked, so that a connection outlives a change of the lease.
	nat := b.hooked("pod_claim", nftables.ChainTypeNAT, unix.NF_INET_PRE_ROUTING, beforeKubeProxy)
	for _, f := range b.families {
		queries.add(f.leased(), b.listening, b.claim(), accept)
		nat.add(tcp, toDNS, f.leased(), b.listening, f.keepDestination())
	}
	for _, ip := range b.Local {
		queries.add(to(ip), l4proto.in(setTrial), b.listening, l4proto.deleteFrom(setTrial), b.claim())
		if b.Tracked {
			nat.add(udp, toDNS, to(ip), inZone, familyOf(ip).keepDestination())
		}
	}
}

// replies does not look at the lease: a daemon that is leaving still answers.
func (b *builder) replies(output *chain) {
	replies, own := b.chain("replies"), b.chain("own_replies")
	output.add(fromDNS, jump(replies.name))
	for _, ip := range b.Local {
		replies.add(from(ip), goTo(own.name))
	}
	own.add(udp, offHost, count(counterRepliesSent), b.claim(), accept)
	own.add(offHost, accept)
	own.add(udp, notrack, accept)
	for _, f := range b.families {
		own.add(f.is, tcp, refusal, f.saddr.deleteFrom(f.alive))
	}
	own.add(tcp, dport.in(setStreams), notrack, accept)
}

// hostQueries untracks TCP as well as UDP, because kube-proxy's nftables mode
// rejects a new tracked flow from the host that is still addressed to a ClusterIP
// after DNAT. The choice made for a SYN is remembered by source port.
func (b *builder) hostQueries(output *chain) *chain {
	queries, own := b.chain("host_queries"), b.chain("own_queries")
	output.add(toDNS, mark.isNot(word(b.UpstreamMark)...), jump(queries.name))
	for _, ip := range b.Local {
		queries.add(to(ip), goTo(own.name))
	}
	wanted := []term{mark.is(word(b.ProbeMark)...)}
	for _, f := range b.families {
		wanted = append(wanted, join(f.leased(), toHost))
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
func (b *builder) interception(prerouting, output, queries *chain) {
	for _, l := range slices.Concat(b.Listeners, b.Retired) {
		output.add(from(l.Addr()), udp, sport.is(port(l.Port())...), notToLease, setZone)
	}
	if len(b.Listeners) == 0 {
		return
	}
	nat := b.hooked("intercept", nftables.ChainTypeNAT, unix.NF_INET_LOCAL_OUT, beforeKubeProxy)
	b.boundSockets(queries, nat)
	leased, revoke := nfproto.in(setIntercepting), nfproto.deleteFrom(setIntercepting)
	for _, l := range b.Listeners {
		output.add(from(l.Addr()), tcp, sport.is(port(l.Port())...), refusal, revoke)
		// Refused at once, a stub resolver asks again instead of waiting 5 s.
		output.add(unreachable(l), setZone)
		if b.listening != nil {
			arriving := join(to(l.Addr()), udp, dport.is(port(l.Port())...), fromHost)
			prerouting.add(arriving, b.listening, accept)
			prerouting.add(arriving, revoke)
		}
		for _, ns := range b.Nameservers {
			if ns.Is4() != l.Addr().Is4() {
				continue
			}
			// UDP reads the lease once, so that zone and DNAT cannot disagree.
			queries.add(to(ns), udp, offHost, leased, setZone)
			nat.add(udp, toDNS, to(ns), inZone, dnat(l))
			nat.add(tcp, toDNS, to(ns), offHost, mark.isNot(word(b.UpstreamMark)...), leased, dnat(l))
		}
	}
}

// boundSockets spares those who use SO_BINDTODEVICE, and so cannot reach loopback.
// No rule can see that option, so it shows only when a translated packet is about to
// leave the node. That packet is dropped, which fails a UDP send at once, and the
// user's retry goes where it was sent.
func (b *builder) boundSockets(queries, nat *chain) {
	queries.add(user.in(setExempt), accept)
	nat.add(tcp, toDNS, user.in(setExempt), accept)
	strays := b.hooked("strays", nftables.ChainTypeFilter, unix.NF_INET_POST_ROUTING, first)
	for _, l := range b.Listeners {
		strays.add(to(l.Addr()), offHost, dport.is(port(l.Port())...), user.keepIn(setExempt, exemptTime), drop)
	}
}

// fallback runs after kube-proxy, so it never sees a query for a ClusterIP, and
// nobody has to say which addresses those are.
func (b *builder) fallback() {
	pods := b.hooked("pod_fallback", nftables.ChainTypeNAT, unix.NF_INET_PRE_ROUTING, afterKubeProxy)
	host := b.hooked("host_fallback", nftables.ChainTypeNAT, unix.NF_INET_LOCAL_OUT, afterKubeProxy)
	postrouting := b.hooked("postrouting", nftables.ChainTypeNAT, unix.NF_INET_POST_ROUTING, afterMasquerade)
	back := b.chain("return_path")
	for _, protocol := range []term{udp, tcp} {
		postrouting.add(protocol, wasToDNS, translated, offHost, goTo(back.name))
	}
	// The client may be the backend itself, or share its bridge.
	back.add(mark.masked(word(b.ProbeMark)...).is(word(b.ProbeMark)...), masquerade)
	for _, f := range b.families {
		backends := slices.DeleteFunc(slices.Clone(b.Fallback), func(a netip.AddrPort) bool { return familyOf(a.Addr()).number != f.number })
		choice := b.chain(f.fallback)
		for i, backend := range backends {
			var chance term
			if left := len(backends) - i; left > 1 {
				chance = oneIn(left)
			}
			choice.add(udp, chance, dnat(backend))
			choice.add(tcp, chance, dnat(backend))
		}
	}
	for _, ip := range b.Local {
		pods.add(toDNS, to(ip), addMark(b.ProbeMark), goTo(familyOf(ip).fallback))
		host.add(toDNS, to(ip), goTo(familyOf(ip).fallback))
		// The host sends to a local address from that address, which means
		// nothing to a backend.
		back.add(from(ip), masquerade)
	}
}

// firewallCounters counts pods' queries, and the replies, on both sides of every
// other filter on the node.
func (b *builder) firewallCounters(inputLast *chain) {
	inputFirst := b.hooked("input_first", nftables.ChainTypeFilter, unix.NF_INET_LOCAL_IN, first)
	outputLast := b.hooked("output_last", nftables.ChainTypeFilter, unix.NF_INET_LOCAL_OUT, last)
	query := join(udp, toDNS, fromPod, b.claimed())
	for _, point := range []struct {
		hooked  *chain
		packet  term
		address func(netip.Addr) term
		counter string
	}{
		{inputFirst, query, to, counterQueriesSeen},
		{inputLast, query, to, counterQueriesPassed},
		{outputLast, join(udp, fromDNS, offHost), from, counterRepliesPassed},
	} {
		c := b.chain("count_" + point.counter)
		point.hooked.add(point.packet, goTo(c.name))
		for _, ip := range b.Local {
			c.add(point.address(ip), count(point.counter), accept)
		}
	}
}

// renewal extends a lease when the reply to a self-query has come all the way
// back. It happens in the packet path because every change over netlink makes
// the other users of nftables read the whole ruleset again.
func (b *builder) renewal(inputLast *chain) {
	renew := b.chain("renew")
	inputLast.add(udp, toLease, fromHost, goTo(renew.name))
	renew.add(l4proto.in(setBypass), accept)
	for _, l := range b.Listeners {
		renew.add(from(l.Addr()), sport.is(port(l.Port())...), nfproto.keepIn(setIntercepting, LeaseTime))
	}
	renew.add(l4proto.in(setBlocked), accept)
	for _, ip := range b.Local {
		f := familyOf(ip)
		renew.add(from(ip), fromDNS, f.saddr.keepIn(f.alive, LeaseTime))
	}
}
