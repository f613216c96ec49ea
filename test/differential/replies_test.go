//go:build e2e && linux

package differential

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
)

// exchange is a query, and what each program replied.
type exchange struct {
	query
	core, keel *dns.Msg
	// corefile is what both were serving.
	corefile string
}

// describe writes everything in a reply but the way that it was compressed.
func describe(m *dns.Msg) string {
	text := fmt.Sprintf("id %d, %s [%s] [%s] %v\n", m.Id, dns.RcodeToString[m.Rcode], flags(m), edns(m), m.Question)
	for i, section := range sections(m) {
		for _, rr := range section {
			text += fmt.Sprintf("%s: %v\n", []string{"answer", "authority", "additional"}[i], rr)
		}
	}
	return text
}

// sections returns the records of m, without its OPT.
func sections(m *dns.Msg) [3][]dns.RR {
	extra := slices.DeleteFunc(slices.Clone(m.Extra), func(rr dns.RR) bool { return rr.Header().Rrtype == dns.TypeOPT })
	return [3][]dns.RR{m.Answer, m.Ns, extra}
}

// eachRecord calls f with the records that are in the same place in both replies.
func (e *exchange) eachRecord(f func(core, keel *dns.RR_Header)) {
	keel := sections(e.keel)
	for i, section := range sections(e.core) {
		for j, rr := range section[:min(len(section), len(keel[i]))] {
			f(rr.Header(), keel[i][j].Header())
		}
	}
}

// ignoreChance removes what differs between two runs of one program: how far a
// TTL has counted down, and the order that loadbalance gives.
func (e *exchange) ignoreChance(elapsed time.Duration) {
	if strings.Contains(e.corefile, "loadbalance") {
		for _, m := range []*dns.Msg{e.core, e.keel} {
			slices.SortStableFunc(m.Answer, func(a, b dns.RR) int {
				if a.Header().Rrtype != b.Header().Rrtype {
					return 0
				}
				return strings.Compare(dns.Field(a, dns.NumField(a)), dns.Field(b, dns.NumField(b)))
			})
		}
	}
	e.eachRecord(func(core, keel *dns.RR_Header) {
		if gap := time.Duration(int64(core.Ttl)-int64(keel.Ttl)) * time.Second; gap.Abs() <= elapsed+time.Second {
			keel.Ttl = core.Ttl
		}
	})
}

// diff returns the lines that only one of the programs has, or else all lines.
func diff(core, keel string) (text string) {
	only := func(p program, mine, other string) {
		for line := range strings.Lines(mine) {
			if !strings.Contains(other, line) {
				text += fmt.Sprintf("%s: %s", p, line)
			}
		}
	}
	only(coreDNS, core, keel)
	only(keelDNS, keel, core)
	return cmp.Or(text, core+"and\n"+keel)
}

func (e *exchange) agrees() bool { return describe(e.core) == describe(e.keel) }
