// Package hosts answers A, AAAA and PTR queries from a hosts file and from
// entries given beside it.
package hosts

import (
	"net/netip"
	"slices"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Policy says which names are answered, and how.
type Policy struct {
	Zones, Fallthrough     []wire.Zone
	TTL                    uint32
	NoReverse              bool
	FallthroughUnsupported bool
}

// Entry gives an address its names. One that starts with "*." stands for every
// name with one label in that place.
type Entry struct {
	Addr  netip.Addr
	Names []wire.Zone
}

// Table is immutable.
type Table struct {
	policy       Policy
	file, inline records
}

type records struct {
	v4, v6 map[wire.Zone][]netip.Addr
	ptr    map[wire.Zone][]wire.Zone // by reverse name
	count  int
}

const asterisk = "\x01*"

// New returns a table of entries.
func New(p Policy, entries []Entry) *Table { return &Table{policy: p, inline: p.index(entries)} }

// WithFile returns t with the entries of its file replaced.
func (t *Table) WithFile(entries []Entry) *Table {
	return &Table{policy: t.policy, inline: t.inline, file: t.policy.index(entries)}
}

// Len is the number of records.
func (t *Table) Len() int { return t.file.count + t.inline.count }

func (p *Policy) index(entries []Entry) records {
	r := records{v4: map[wire.Zone][]netip.Addr{}, v6: map[wire.Zone][]netip.Addr{}, ptr: map[wire.Zone][]wire.Zone{}}
	for _, e := range entries {
		addr, family := e.Addr.Unmap().WithZone(""), r.v6
		if addr.Is4() {
			family = r.v4
		}
		// Both succeed for every valid address.
		arpa, _ := dns.ReverseAddr(addr.String())
		reverse, _ := wire.ParseZone(arpa)
		for _, name := range e.Names {
			if !wire.WithinAny(name, p.Zones) || slices.Contains(family[name], addr) {
				continue
			}
			family[name] = append(family[name], addr)
			r.count++
			if !p.NoReverse && name[:min(len(name), len(asterisk))] != asterisk {
				r.ptr[reverse] = append(r.ptr[reverse], name)
				r.count++
			}
		}
	}
	return r
}

func addresses(in map[wire.Zone][]netip.Addr, name wire.Zone) []netip.Addr {
	if addrs := in[name]; addrs != nil || name == wire.Root {
		return addrs
	}
	return in[asterisk+name[1+name[0]:]]
}

// union leaves out the repeats, which an RRset must not have.
func union[T comparable](file, inline []T) []T {
	all := slices.Clip(file)
	for _, item := range inline {
		if !slices.Contains(file, item) {
			all = append(all, item)
		}
	}
	return all
}

// Answer returns the reply for key, or nil to pass the query on.
func (t *Table) Answer(key wire.Key) *dns.Msg {
	name, qtype := key.Owner(), key.Type()
	if class := key.Class(); class != dns.ClassINET && class != dns.ClassANY {
		return nil
	}
	if qtype == dns.TypePTR {
		return t.reverse(key)
	}
	if !wire.WithinAny(name, t.policy.Zones) {
		return nil
	}
	v4 := union(addresses(t.file.v4, name), addresses(t.inline.v4, name))
	v6 := union(addresses(t.file.v6, name), addresses(t.inline.v6, name))
	known := len(v4)+len(v6) > 0
	unsupported := t.policy.FallthroughUnsupported && qtype != dns.TypeA && qtype != dns.TypeAAAA
	switch {
	case (!known || unsupported) && wire.WithinAny(name, t.policy.Fallthrough):
		return nil
	case !known:
		// Without an SOA there is no saying that the name does not exist.
		return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}
	}
	m, header := t.reply(key)
	switch qtype {
	case dns.TypeA:
		for _, addr := range v4 {
			m.Answer = append(m.Answer, &dns.A{Hdr: header, A: addr.AsSlice()})
		}
	case dns.TypeAAAA:
		for _, addr := range v6 {
			m.Answer = append(m.Answer, &dns.AAAA{Hdr: header, AAAA: addr.AsSlice()})
		}
	}
	return m
}

// reverse answers whatever the zones are, and passes on every unknown address.
func (t *Table) reverse(key wire.Key) *dns.Msg {
	names := union(t.file.ptr[key.Owner()], t.inline.ptr[key.Owner()])
	if len(names) == 0 {
		return nil
	}
	m, header := t.reply(key)
	// A block list gives one address more names than a message holds.
	for _, name := range names[:min(len(names), MaxNamesPerAddress)] {
		m.Answer = append(m.Answer, &dns.PTR{Hdr: header, Ptr: name.String()})
	}
	return m
}

// MaxNamesPerAddress is the most PTR records in a reply.
const MaxNamesPerAddress = 200

func (t *Table) reply(key wire.Key) (*dns.Msg, dns.RR_Header) {
	return &dns.Msg{MsgHdr: dns.MsgHdr{Authoritative: true}},
		dns.RR_Header{Name: key.Name(), Rrtype: key.Type(), Class: dns.ClassINET, Ttl: t.policy.TTL}
}
