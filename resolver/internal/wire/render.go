package wire

import "github.com/miekg/dns"

// EDE is an extended DNS error (RFC 8914), plus one so that zero means none.
type EDE uint16

// The extended errors that we send.
const (
	NoEDE    EDE = 0
	EDEStale     = EDE(dns.ExtendedErrorCodeStaleAnswer) + 1

	edeLen = 6
)

// OwnTTLs is the TTL for a [Style] that leaves each record's TTL as it came.
const OwnTTLs = ^uint32(0)

// Style is how one reply differs from the answer that it is made from.
type Style struct {
	// TTL is given to every record.
	TTL uint32
	// Rotate is the number of places by which each A or AAAA RRset is turned.
	Rotate uint16
	EDE    EDE
}

// Render appends to out the reply to q, in at most limit bytes, which must be
// 512 or more. The answer must be for q's key. It allocates only to grow out.
func (a *Answer) Render(out []byte, q *Query, limit int, style Style) []byte {
	if q.udpSize != 0 {
		limit -= optLen
		if style.EDE != NoEDE {
			limit -= edeLen
		}
	}
	answers, authority := int(be.Uint16(a.msg[6:])), int(be.Uint16(a.msg[8:]))
	kept, end := len(a.records), len(a.msg)
	flags := be.Uint16(a.msg[2:])&(flagAA|flagTC|flagAD|maskRcode) | q.replyFlags()
	if end > limit {
		// Pointers only point backwards, so the message can be cut after any
		// record. Losing the additional section is not truncation (RFC 2181, 9).
		for kept = answers + authority; kept > 0 && int(a.records[kept-1].end) > limit; kept-- {
			flags |= flagTC
		}
		if end = HeaderLen + int(q.nameLen) + 4; kept > 0 {
			end = int(a.records[kept-1].end)
		}
	}
	if !q.DO && q.flags&flagAD == 0 {
		flags &^= flagAD // RFC 6840, section 5.8
	}

	start := len(out)
	out = append(out, a.msg[:end]...)
	msg := out[start:]
	be.PutUint16(msg, q.ID)
	be.PutUint16(msg[2:], flags)
	answers = min(answers, kept)
	authority = min(authority, kept-answers)
	additional := kept - answers - authority
	copy(msg[HeaderLen:], q.spelt[:q.nameLen])
	for i, r := range a.records[:kept] {
		if style.TTL != OwnTTLs {
			be.PutUint32(msg[r.ttl:], style.TTL)
		}
		if r.run > 1 && style.Rotate != 0 {
			a.rotate(msg, a.records[i:i+int(r.run)], int(style.Rotate))
		}
	}
	if q.udpSize != 0 {
		additional++
		out = appendOPT(out, 0, q.DO, style.EDE)
		msg = out[start:]
	}
	be.PutUint16(msg[6:], uint16(answers))
	be.PutUint16(msg[8:], uint16(authority))
	be.PutUint16(msg[10:], uint16(additional))
	return out
}

// rotate moves addresses between the records of an RRset, which differ in
// nothing else. A truncated reply draws from the whole set.
func (a *Answer) rotate(msg []byte, set []record, by int) {
	const toData = 6 // from the TTL, over the data length
	for i, to := range set {
		if int(to.end) > len(msg) {
			return
		}
		from := set[(i+by)%len(set)]
		copy(msg[int(to.ttl)+toData:to.end], a.msg[int(from.ttl)+toData:from.end])
	}
}

// Reject appends to out a reply to q that has no records.
func (q *Query) Reject(out []byte, rcode int) []byte {
	start := len(out)
	out = be.AppendUint16(out, q.ID)
	out = be.AppendUint16(out, q.replyFlags()|uint16(rcode&maskRcode))
	out = be.AppendUint64(out, 0)
	if q.nameLen > 0 {
		out[start+5] = 1
		out = append(out, q.spelt[:q.nameLen]...)
		out = be.AppendUint16(be.AppendUint16(out, q.Type), q.Class)
	}
	if q.udpSize != 0 {
		out[start+11] = 1
		out = appendOPT(out, rcode, q.DO, NoEDE)
	}
	return out
}

func (q *Query) replyFlags() uint16 { return flagQR | flagRA | q.flags&(maskOpcode|flagRD|flagCD) }

func appendOPT(out []byte, rcode int, do bool, ede EDE) []byte {
	var flags byte
	if do {
		flags = ednsDO >> 8
	}
	out = append(out, 0, 0, byte(dns.TypeOPT), UDPSize>>8, UDPSize&0xff, byte(rcode>>4), 0, flags, 0)
	if ede == NoEDE {
		return append(out, 0, 0)
	}
	return append(out, 0, edeLen, 0, dns.EDNS0EDE, 0, 2, 0, byte(ede-1))
}
