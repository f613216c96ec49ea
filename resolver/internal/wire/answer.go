package wire

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/miekg/dns"
)

// Kind classifies an upstream's reply.
type Kind uint8

// The kinds.
const (
	// Success holds the records that were asked for.
	Success Kind = iota
	// Denial is NXDOMAIN or NODATA with an SOA, which says how long it holds.
	Denial
	// Uncacheable is a good reply that states no lifetime: a denial without an SOA.
	Uncacheable
	// Failure is any other response code, or a lame server's referral.
	Failure
	// Partial had the TC bit set.
	Partial
)

// Answer is a reply in the form in which it is cached: compressed, without an
// OPT record, and with the place of each record noted. It is immutable.
type Answer struct {
	msg     []byte
	records []record
	// TTL is the shortest lifetime of any record, in seconds.
	TTL  uint32
	Kind Kind
}

type record struct {
	ttl, end uint16 // offsets of its TTL and of what follows it
	// run is the size of the A or AAAA RRset that it starts, and otherwise 0.
	run uint16
}

// Rcode is the response code.
func (a *Answer) Rcode() int { return int(a.msg[3] & maskRcode) }

// Size is the number of heap bytes behind a.
func (a *Answer) Size() int { return cap(a.msg) + 6*cap(a.records) }

// Truncated reports whether a packet of at least HeaderLen bytes has TC set.
func Truncated(packet []byte) bool { return be.Uint16(packet[2:])&flagTC != 0 }

// Rcode is the response code in the header of a packet.
func Rcode(packet []byte) int { return int(packet[3] & maskRcode) }

// RcodeName is a response code as logs and metrics spell it.
func RcodeName(rcode int) string {
	if rcode == dns.RcodeBadVers {
		return "BADVERS" // miekg/dns knows this number by its TSIG meaning
	}
	if name, ok := dns.RcodeToString[rcode]; ok {
		return name
	}
	return strconv.Itoa(rcode)
}

// NewFailure returns an answer that has only a response code below 16.
func NewFailure(key Key, rcode int) *Answer {
	msg := make([]byte, HeaderLen, HeaderLen+len(key))
	msg[3], msg[5] = byte(rcode), 1
	return &Answer{msg: append(msg, key.question()...), Kind: Failure}
}

// NewAnswer checks and packs a reply that [Matches] the request for key.
func NewAnswer(key Key, reply []byte) (*Answer, error) {
	m, err := unpackWhole(reply)
	if err != nil {
		return nil, err
	}
	switch {
	case m.Rcode > maskRcode || m.Rcode == dns.RcodeFormatError:
		// These are about our request, and would mislead the client about its own.
		return NewFailure(key, dns.RcodeServerFailure), nil
	case m.Rcode != dns.RcodeSuccess && m.Rcode != dns.RcodeNameError && m.Rcode != dns.RcodeYXDomain:
		return NewFailure(key, m.Rcode), nil
	case len(m.Question) != 1:
		return nil, errors.New("the reply has no question")
	}

	name := key.Name()
	m.Question[0].Name = name
	m.Extra = slices.DeleteFunc(m.Extra, hopByHop)
	a := &Answer{TTL: math.MaxInt32, Kind: classify(m)}
	if a.Kind == Failure {
		return NewFailure(key, dns.RcodeServerFailure), nil
	}
	for _, section := range [...][]dns.RR{m.Answer, m.Ns, m.Extra} {
		for _, rr := range section {
			if err := a.normalise(rr, name); err != nil {
				return nil, err
			}
		}
	}
	m.Compress = true
	packed, err := m.Pack()
	if err != nil {
		return nil, fmt.Errorf("repacking the reply: %w", err)
	}
	if len(packed) > dns.MaxMsgSize {
		return nil, errors.New("the reply is too long once repacked")
	}
	a.msg = slices.Clone(packed)
	if err := a.index(m, HeaderLen+len(key.question())); err != nil {
		return nil, err
	}
	return a, nil
}

func hopByHop(rr dns.RR) bool {
	t := rr.Header().Rrtype
	return t == dns.TypeOPT || t == dns.TypeTSIG
}

func classify(m *dns.Msg) Kind {
	qtype := m.Question[0].Qtype
	asked := func(rr dns.RR) bool { return rr.Header().Rrtype == qtype || qtype == dns.TypeANY }
	switch {
	case m.Truncated:
		return Partial
	case m.Rcode == dns.RcodeYXDomain:
		return Uncacheable
	case m.Rcode == dns.RcodeSuccess && slices.ContainsFunc(m.Answer, asked):
		return Success
	case slices.ContainsFunc(m.Ns, func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeSOA }):
		return Denial
	case m.Rcode == dns.RcodeSuccess && len(m.Answer) == 0 && !m.Authoritative && !m.RecursionAvailable:
		return Failure // a server that does not recurse for us; with our RA it would pass for NODATA
	}
	return Uncacheable
}

// normalise readies a record for packing, and lowers a.TTL to its lifetime.
func (a *Answer) normalise(rr dns.RR, name string) error {
	h := rr.Header()
	_, opaque := rr.(*dns.RFC3597)
	if hopByHop(rr) || h.Rdlength == 0 && !opaque && h.Rrtype != dns.TypeNULL && h.Rrtype != dns.TypeAPL {
		return fmt.Errorf("the reply has a misplaced or empty %s record", dns.Type(h.Rrtype))
	}
	// Spelt like the question, an owner name compresses to a pointer to it, and
	// so takes on each client's spelling.
	if strings.EqualFold(h.Name, name) {
		h.Name = name
	}
	if h.Ttl > math.MaxInt32 {
		h.Ttl = 0 // RFC 2181, section 8
	}
	if soa, ok := rr.(*dns.SOA); ok && a.Kind == Denial {
		h.Ttl = min(h.Ttl, soa.Minttl) // RFC 2308, section 5
	}
	a.TTL = min(a.TTL, h.Ttl)
	return nil
}

// index finds the records of m in a.msg, the first of which is at off.
func (a *Answer) index(m *dns.Msg, off int) error {
	a.records = make([]record, len(m.Answer)+len(m.Ns)+len(m.Extra))
	for i := range a.records {
		ttl, end, ok := skipRecord(a.msg, off)
		if !ok {
			return errors.New("the reply does not survive repacking")
		}
		a.records[i], off = record{ttl: uint16(ttl), end: uint16(end)}, end
	}
	for i := 0; i < len(m.Answer); {
		first, n := m.Answer[i].Header(), 1
		for ; i+n < len(m.Answer); n++ {
			if h := m.Answer[i+n].Header(); h.Rrtype != first.Rrtype || h.Class != first.Class || h.Name != first.Name {
				break
			}
		}
		if first.Rrtype == dns.TypeA || first.Rrtype == dns.TypeAAAA {
			a.records[i].run = uint16(n)
		}
		i += n
	}
	return nil
}

// unpackWhole is dns.Msg.Unpack, which forgives a message that ends before its
// header says it should, without the forgiveness.
func unpackWhole(packet []byte) (*dns.Msg, error) {
	if len(packet) < HeaderLen {
		return nil, errCutShort
	}
	off, ok := HeaderLen, true
	for n := be.Uint16(packet[4:]); n > 0 && ok; n-- {
		off = skipName(packet, off) + 4
		ok = off <= len(packet)
	}
	records := int(be.Uint16(packet[6:])) + int(be.Uint16(packet[8:])) + int(be.Uint16(packet[10:]))
	for ; records > 0 && ok; records-- {
		_, off, ok = skipRecord(packet, off)
	}
	if !ok {
		return nil, errCutShort
	}
	m := new(dns.Msg)
	return m, m.Unpack(packet)
}

var errCutShort = errors.New("the message is cut short")

// skipName returns the offset after the name at off, which may be past the end.
func skipName(msg []byte, off int) int {
	for off < len(msg) && msg[off] != 0 {
		if msg[off] > 63 {
			return off + 2
		}
		off += int(msg[off]) + 1
	}
	return off + 1
}

func skipRecord(msg []byte, off int) (ttl, end int, ok bool) {
	ttl = skipName(msg, off) + 4
	if ttl+6 > len(msg) {
		return 0, 0, false
	}
	end = ttl + 6 + int(be.Uint16(msg[ttl+4:]))
	return ttl, end, end <= len(msg)
}
