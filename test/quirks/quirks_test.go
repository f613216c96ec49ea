//go:build e2e && linux

package quirks

import (
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// quirk is one way in which a real server or gateway departs from the standards.
type quirk struct {
	name string
	// edit changes the reply before it is truncated and packed, and garble afterwards.
	// garble returns nil to drop it.
	edit      func(*transaction)
	garble    func(*transaction, []byte) []byte
	transport transport
	// uncacheable means that its answers must not be kept, so none outlasts an outage.
	uncacheable bool
	// slow means that it takes longer than a backup waits, so it is not given one.
	slow bool
	// haproxy adds that client, which is too heavy for every case.
	haproxy bool
}

// transport is a quirk of a server's sockets.
type transport int

const (
	udpClosed transport = iota + 1
	tcpClosed
	tcpFiltered
	tcpHangsUp
	tcpOneQuery
	tcpInPieces
)

// Offsets in the header.
const (
	answerCount     = 6
	additionalCount = 10
	headerLen       = 12
)

const noQuirk = "none"

var quirks = slices.Concat([]quirk{{name: noQuirk, haproxy: true}}, queryQuirks, sizeQuirks, tcpQuirks, denialQuirks, formQuirks, timeQuirks)

// queryQuirks are of servers that choke on something in the query.
var queryQuirks = []quirk{
	{name: "drops EDNS", edit: when(hasEDNS, drop)},
	{name: "drops EDNS, and has no TCP", edit: when(hasEDNS, drop), transport: tcpClosed},
	{name: "drops sizes over 512", edit: when(offersOver(512), drop)},
	{name: "drops the AD bit", edit: when(hasAD, drop)},
	{name: "drops the DO bit", edit: when(hasDO, drop)},
	{name: "drops probes", edit: when(func(t *transaction) bool { return !t.inZone() }, drop)},
	{name: "FORMERR for EDNS", edit: when(hasEDNS, rcode(dns.RcodeFormatError))},
	{name: "NOTIMP for EDNS", edit: when(hasEDNS, rcode(dns.RcodeNotImplemented))},
	{name: "SERVFAIL for EDNS", edit: when(hasEDNS, rcode(dns.RcodeServerFailure))},
	{name: "REFUSED for EDNS", edit: when(hasEDNS, rcode(dns.RcodeRefused))},
	{name: "BADVERS for EDNS", edit: when(hasEDNS, badVersion)},
	{name: "FORMERR for the AD bit", edit: when(hasAD, rcode(dns.RcodeFormatError))},
	{name: "REFUSED for the AD bit", edit: when(hasAD, rcode(dns.RcodeRefused))},
	{name: "bare FORMERR for EDNS", edit: when(hasEDNS, bare(dns.RcodeFormatError))},
	{name: "bare NOTIMP for EDNS", edit: when(hasEDNS, bare(dns.RcodeNotImplemented))},
	{name: "bare REFUSED for EDNS", edit: when(hasEDNS, bare(dns.RcodeRefused))},
	{name: "ignores EDNS", edit: ignoreEDNS},
	{name: "echoes the query, then answers", edit: ignoreEDNS, garble: echoQuery},
}

// sizeQuirks are about long replies.
var sizeQuirks = []quirk{
	{name: "drops replies over 512", garble: dropOver(512)},
	{name: "drops replies over 1,232", garble: dropOver(1232)},
	{name: "drops replies over 512, and has no TCP", garble: dropOver(512), transport: tcpClosed},
	{name: "trims without TC", garble: clearTC, haproxy: true},
	{name: "trims without TC, and has no TCP", garble: clearTC, transport: tcpClosed, haproxy: true},
	{name: "trims to 512 without TC", edit: ignoreEDNS, garble: clearTC},
	{name: "cuts at 512 with TC", garble: cut(512, true)},
	{name: "cuts at 512 without TC", garble: cut(512, false)},
	{name: "truncates to nothing", garble: emptyIfTruncated},
	{name: "truncates all UDP", edit: when(overUDP, func(t *transaction) { t.reply.Truncated = true }), garble: emptyIfTruncated},
	{name: "ignores the size", edit: func(t *transaction) { t.limit = dns.MaxMsgSize }, haproxy: true},
	{name: "does not compress", edit: func(t *transaction) { t.uncompressed = true }},
}

var tcpQuirks = []quirk{
	{name: "has no TCP", transport: tcpClosed, haproxy: true},
	{name: "has TCP filtered", transport: tcpFiltered},
	{name: "never answers TCP", edit: when(overTCP, drop)},
	{name: "hangs up on TCP", transport: tcpHangsUp},
	{name: "REFUSED over TCP", edit: when(overTCP, rcode(dns.RcodeRefused))},
	{name: "takes one query a connection", transport: tcpOneQuery},
	{name: "writes TCP in pieces", transport: tcpInPieces},
	{name: "has no UDP", transport: udpClosed},
	{name: "never answers UDP", edit: when(overUDP, drop)},
}

// denialQuirks are mostly those of load balancers, as in RFC 4074.
var denialQuirks = []quirk{
	{name: "denies without an SOA", edit: noAuthority},
	{name: "sets neither AA nor RA", edit: noRecursion},
	{name: "sets neither AA nor RA, and has no SOA", edit: both(noRecursion, noAuthority)},
	{name: "denies with NS records", edit: when(isDenial, referral)},
	{name: "NXDOMAIN for AAAA", edit: when(asksAAAA, func(t *transaction) {
		t.fail(dns.RcodeNameError)
		t.reply.Ns = []dns.RR{t.zone.soa()}
	})},
	{name: "SERVFAIL for AAAA", edit: when(asksAAAA, rcode(dns.RcodeServerFailure))},
	{name: "NOTIMP for AAAA", edit: when(asksAAAA, rcode(dns.RcodeNotImplemented))},
	{name: "bare REFUSED for AAAA", edit: when(asksAAAA, bare(dns.RcodeRefused))},
	{name: "never answers AAAA", edit: when(asksAAAA, drop)},
	{name: "gives A for AAAA", edit: when(asksAAAA, func(t *transaction) {
		t.reply.Answer = t.zone.records(t.query.Question[0].Name, dns.TypeA)
		t.reply.Ns = nil
	})},
}

// formQuirks are replies that are not well formed, or merely odd.
var formQuirks = []quirk{
	{name: "pads with zeros", garble: func(_ *transaction, reply []byte) []byte { return append(reply, make([]byte, 16)...) }},
	{name: "leaves trailing bytes", garble: func(_ *transaction, reply []byte) []byte { return append(reply, "\xc0\xffjunk"...) }},
	{name: "counts an additional record too many", garble: miscount(additionalCount, 1)},
	{name: "counts an answer too many", edit: both(ignoreEDNS, noAuthority), garble: miscount(answerCount, 1)},
	{name: "does not count its OPT", garble: func(t *transaction, reply []byte) []byte {
		return miscount(additionalCount, -len(t.reply.Extra))(t, reply)
	}},
	{name: "has a broken additional record", garble: func(t *transaction, reply []byte) []byte {
		return miscount(additionalCount, 1)(t, append(reply, "\xff\xff\x00\x01\x00\x01"...))
	}},
	{name: "always sends an OPT", edit: when(func(t *transaction) bool { return !hasEDNS(t) }, addOPT)},
	{name: "sends two OPTs", edit: when(hasEDNS, addOPT)},
	{name: "changes the question's case", edit: func(t *transaction) {
		for i, q := range t.reply.Question {
			t.reply.Question[i].Name = strings.ToUpper(q.Name)
		}
	}},
	{name: "sets the Z bit, and clears RD", edit: func(t *transaction) {
		t.reply.Zero = true
		t.reply.RecursionDesired = false
	}},
	{name: "puts CNAMEs last", edit: when(func(t *transaction) bool { return t.kind() == alias }, func(t *transaction) { slices.Reverse(t.reply.Answer) })},
	{name: "adds a stranger's address", edit: func(t *transaction) {
		t.reply.Extra = append(t.reply.Extra, &dns.A{Hdr: header("stranger.example.", dns.TypeA), A: net.IPv4(203, 0, 113, 1)})
	}},
	{name: "answers twice", garble: sendAhead(func([]byte) {})},
	{name: "first sends another ID", garble: sendAhead(func(reply []byte) { reply[0] ^= 0xff })},
}

var timeQuirks = []quirk{
	{name: "gives a TTL of 0", edit: setTTL(0), uncacheable: true},
	{name: "gives a negative TTL", edit: setTTL(1 << 31), uncacheable: true},
	{name: "loses each first query", edit: when(func(t *transaction) bool { return t.repeats == 0 }, drop), slow: true},
	{name: "pauses for 600 ms", edit: func(t *transaction) { time.Sleep(600*time.Millisecond - t.age) }},
	{name: "takes 1.2 s", edit: when(overUDP, func(*transaction) { time.Sleep(1200 * time.Millisecond) }), slow: true},
}

func when(applies func(*transaction) bool, edit func(*transaction)) func(*transaction) {
	return func(t *transaction) {
		if applies(t) {
			edit(t)
		}
	}
}

func both(first, second func(*transaction)) func(*transaction) {
	return func(t *transaction) {
		first(t)
		second(t)
	}
}

func (t *transaction) kind() string { return kindOf(t.query.Question[0].Name) }
func (t *transaction) inZone() bool { return dns.IsSubDomain(t.zone.origin, t.query.Question[0].Name) }

func hasEDNS(t *transaction) bool  { return t.query.IsEdns0() != nil }
func hasDO(t *transaction) bool    { return hasEDNS(t) && t.query.IsEdns0().Do() }
func hasAD(t *transaction) bool    { return t.query.AuthenticatedData }
func overTCP(t *transaction) bool  { return t.tcp }
func overUDP(t *transaction) bool  { return !t.tcp }
func isDenial(t *transaction) bool { return len(t.reply.Answer) == 0 }

func asksAAAA(t *transaction) bool {
	q := t.query.Question[0]
	return q.Qtype == dns.TypeAAAA && t.zone.exists(q.Name)
}

func offersOver(size uint16) func(*transaction) bool {
	return func(t *transaction) bool { return hasEDNS(t) && t.query.IsEdns0().UDPSize() > size }
}

func drop(t *transaction)        { t.silent = true }
func noAuthority(t *transaction) { t.reply.Ns = nil }
func noRecursion(t *transaction) { t.reply.RecursionAvailable = false }
func addOPT(t *transaction)      { t.reply.SetEdns0(dns.DefaultMsgSize, false) }

func rcode(code int) func(*transaction) { return func(t *transaction) { t.fail(code) } }

// bare replies with a header alone.
func bare(code int) func(*transaction) {
	return both(rcode(code), func(t *transaction) { t.reply.Question = nil })
}

func badVersion(t *transaction) {
	t.fail(dns.RcodeBadVers)
	addOPT(t)
}

func referral(t *transaction) {
	t.reply.Ns = []dns.RR{&dns.NS{Hdr: header(t.zone.origin, dns.TypeNS), Ns: "ns." + t.zone.origin}}
}

func ignoreEDNS(t *transaction) {
	t.reply.Extra = nil
	t.reply.Rcode &= 0xf
	if !t.tcp {
		t.limit = dns.MinMsgSize
	}
}

func setTTL(seconds uint32) func(*transaction) {
	return func(t *transaction) {
		for _, rr := range slices.Concat(t.reply.Answer, t.reply.Ns) {
			rr.Header().Ttl = seconds
		}
	}
}

// echoQuery makes the reply as cheap gateways do: from the whole query, its OPT record
// included, with the records after it. CNAMEs are left out, since each owner is the question.
func echoQuery(t *transaction, reply []byte) []byte {
	echo := slices.Clone(t.packet)
	copy(echo[2:4], reply[2:4])
	var count uint16
	for _, rr := range t.reply.Answer {
		if rr.Header().Rrtype == dns.TypeCNAME {
			continue
		}
		rootOwned := dns.Copy(rr)
		rootOwned.Header().Name = "."
		record := make([]byte, dns.MinMsgSize)
		n, err := dns.PackRR(rootOwned, record, 0, nil, false)
		if err != nil {
			panic(err)
		}
		echo = append(echo, 0xc0, headerLen)
		echo = append(echo, record[1:n]...)
		count++
	}
	binary.BigEndian.PutUint16(echo[answerCount:], count)
	return echo
}

func dropOver(size int) func(*transaction, []byte) []byte {
	return func(t *transaction, reply []byte) []byte {
		if !t.tcp && len(reply) > size {
			return nil
		}
		return reply
	}
}

const (
	flagsOffset = 2
	flagTC      = 0x02
)

func clearTC(_ *transaction, reply []byte) []byte {
	reply[flagsOffset] &^= flagTC
	return reply
}

// cut ends a reply in the middle of a record, and leaves its counts.
func cut(size int, setTC bool) func(*transaction, []byte) []byte {
	return func(t *transaction, reply []byte) []byte {
		if t.tcp || len(reply) <= size {
			return reply
		}
		if setTC {
			reply[flagsOffset] |= flagTC
		}
		return reply[:size]
	}
}

func emptyIfTruncated(t *transaction, reply []byte) []byte {
	if !t.reply.Truncated {
		return reply
	}
	t.reply.Answer = nil
	t.reply.Ns = nil
	return t.pack()
}

func miscount(offset, by int) func(*transaction, []byte) []byte {
	return func(_ *transaction, reply []byte) []byte {
		count := int(binary.BigEndian.Uint16(reply[offset:]))
		binary.BigEndian.PutUint16(reply[offset:], uint16(max(count+by, 0)))
		return reply
	}
}

func sendAhead(change func([]byte)) func(*transaction, []byte) []byte {
	return func(t *transaction, reply []byte) []byte {
		if !t.tcp {
			t.ahead = slices.Clone(reply)
			change(t.ahead)
		}
		return reply
	}
}
