package wire

import (
	"errors"

	"github.com/miekg/dns"
)

// ReadReply is [NewAnswer], and [Salvage] for what that rejects.
func ReadReply(key Key, reply []byte) (*Answer, error) {
	a, err := NewAnswer(key, reply)
	if err == nil {
		return a, nil
	}
	a, salvageErr := Salvage(key, reply)
	if salvageErr != nil {
		return nil, err
	}
	return a, nil
}

// Salvaged reports whether a was read from a malformed reply.
func (a *Answer) Salvaged() bool { return a.salvaged }

// Salvage reads what a stub resolver would of a reply that [NewAnswer] rejects. Stubs
// stop after the answer section, so gateways get away with much beyond it: wrong counts,
// junk, or the query's OPT record left in front of the answers.
//
// The answer is [Partial] if the reply ends, or is unreadable, within an answer record.
func Salvage(key Key, reply []byte) (*Answer, error) {
	off := HeaderLen + len(key.question())
	if len(reply) < off || be.Uint16(reply[4:]) != 1 {
		return nil, errCutShort
	}
	m := new(dns.Msg)
	if err := m.Unpack(reply[:HeaderLen]); err != nil {
		return nil, err
	}
	if m.Rcode != dns.RcodeSuccess && m.Rcode != dns.RcodeNameError {
		return nil, errors.New("the reply is an error")
	}
	r := recordReader{packet: reply, off: off}
	m.Answer = r.section(Answers(reply))
	if r.broken {
		m.Truncated = true
	}
	if r.broken && len(m.Answer) == 0 {
		return nil, errors.New("no answer record is readable")
	}
	m.Ns = r.section(int(be.Uint16(reply[8:])))
	m.Extra = r.section(int(be.Uint16(reply[10:])))
	if r.extendedRcode {
		return NewFailure(key, dns.RcodeServerFailure), nil
	}
	a, err := Compose(key, m)
	if err != nil {
		return nil, err
	}
	if _, err := a.Msg(); err != nil { // see newAnswerGeneral
		return nil, err
	}
	a.salvaged = true
	a.noteLameness()
	return a, nil
}

// recordReader reads records until the packet ends or one is broken.
type recordReader struct {
	packet        []byte
	off           int
	broken        bool
	extendedRcode bool
}

// section reads up to count records. An OPT record is left out, and does not count.
func (r *recordReader) section(count int) []dns.RR {
	var records []dns.RR
	for len(records) < count && r.off < len(r.packet) && !r.broken {
		rr, next, err := dns.UnpackRR(r.packet, r.off)
		opt, isOPT := rr.(*dns.OPT)
		switch {
		case err != nil || next <= r.off:
			r.broken = true
		case isOPT:
			r.extendedRcode = r.extendedRcode || opt.ExtendedRcode() != 0
		case hopByHop(rr) || rr.Header().Rdlength == 0:
			r.broken = true
		default:
			records = append(records, rr)
		}
		r.off = next
	}
	return records
}
