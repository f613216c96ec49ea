//go:build e2e && linux

package quirks

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strings"

	"github.com/miekg/dns"
)

// ttl is short so that answers are soon stale.
const ttl = 1

// A name's first label says what it has. Any suffix after a hyphen makes it another name.
const (
	dualStack = "dual"    // one A and one AAAA
	ipv4Only  = "ipv4"    // one A
	small     = "small"   // A records that fit in 512 bytes
	medium    = "medium"  // those that need up to 1,232
	large     = "large"   // those that need up to 4,096
	service   = "service" // SRV records that need up to 8,192
	alias     = "alias"   // a chain of CNAMEs to a dualStack name
	missing   = "missing" // NXDOMAIN
)

const srvRecords = 100

// zone is what an upstream knows.
type zone struct {
	origin string
	// addresses is the number of A records for each kind of name.
	addresses map[string]int
	// aliases is the length of a chain.
	aliases int
}

func newZone(origin string, random *rand.Rand) zone {
	return zone{origin: origin, aliases: 1 + random.IntN(5), addresses: map[string]int{
		dualStack: 1,
		ipv4Only:  1,
		small:     2 + random.IntN(24),
		medium:    32 + random.IntN(38),
		large:     80 + random.IntN(40),
	}}
}

// srvPrefix is the form of name for which HAProxy asks for SRV records. It changes nothing here.
const srvPrefix = "_http._tcp."

func kindOf(name string) string {
	name = strings.TrimPrefix(name, srvPrefix)
	return strings.ToLower(name[:strings.IndexAny(name, "-.")])
}

func header(name string, rrtype uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: rrtype, Class: dns.ClassINET, Ttl: ttl}
}

// exists is false below the zone's own names, where a search list leads.
func (z zone) exists(name string) bool {
	_, parent, _ := strings.Cut(strings.TrimPrefix(name, srvPrefix), ".")
	return strings.EqualFold(parent, z.origin) && kindOf(name) != missing
}

func (z zone) soa() dns.RR {
	return &dns.SOA{Hdr: header(z.origin, dns.TypeSOA), Ns: "ns." + z.origin, Mbox: "admin." + z.origin, Minttl: ttl}
}

// records is the answer section for a question.
func (z zone) records(name string, qtype uint16) (all []dns.RR) {
	if !z.exists(name) {
		return nil
	}
	if kindOf(name) == alias {
		for i := range z.aliases {
			target := fmt.Sprintf("%s-%d-%s", dualStack, i, name)
			all = append(all, &dns.CNAME{Hdr: header(name, dns.TypeCNAME), Target: target})
			name = target
		}
	}
	switch kind := kindOf(name); {
	case qtype == dns.TypeA:
		for i := range z.addresses[kind] {
			all = append(all, &dns.A{Hdr: header(name, qtype), A: net.IPv4(192, 0, 2, byte(1+i))})
		}
	case qtype == dns.TypeAAAA && kind == dualStack:
		all = append(all, &dns.AAAA{Hdr: header(name, qtype), AAAA: net.ParseIP("2001:db8::1")})
	case qtype == dns.TypeSRV && kind == service:
		for i := range srvRecords {
			target := fmt.Sprintf("%s-instance-%d.%s", ipv4Only, i, z.origin)
			all = append(all, &dns.SRV{Hdr: header(name, qtype), Weight: 1, Port: 80, Target: target})
		}
	}
	return all
}

// all returns the addresses and targets that a name has.
func (z zone) all(name string) (found []string) {
	for _, qtype := range []uint16{dns.TypeA, dns.TypeAAAA, dns.TypeSRV} {
		found = append(found, values(z.records(name, qtype), qtype)...)
	}
	return found
}

// values returns the addresses or targets in the records of one type.
func values(records []dns.RR, qtype uint16) (found []string) {
	for _, rr := range records {
		if rr.Header().Rrtype == qtype {
			found = append(found, strings.ToLower(dns.Field(rr, dns.NumField(rr))))
		}
	}
	return found
}

// reply is that of a correct recursive server, before any truncation.
func (z zone) reply(query *dns.Msg) *dns.Msg {
	q := query.Question[0]
	m := new(dns.Msg).SetReply(query)
	m.RecursionAvailable = true
	m.Answer = z.records(q.Name, q.Qtype)
	if !z.exists(q.Name) && q.Name != "." {
		m.Rcode = dns.RcodeNameError
	}
	if len(m.Answer) == 0 {
		m.Ns = []dns.RR{z.soa()}
	}
	if opt := query.IsEdns0(); opt != nil {
		m.SetEdns0(dns.DefaultMsgSize, opt.Do())
	}
	return m
}
