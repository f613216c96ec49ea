//go:build e2e && linux

package defaults

import (
	"testing"

	"github.com/miekg/dns"
)

// leaders counts 540 replies by their first address.
func (n *node) leaders(name string) map[string]int {
	n.Helper()
	counts := make(map[string]int)
	for range 540 {
		reply, err := n.ask(name)
		n.Must(err)
		if len(reply.Answer) != 3 {
			n.Fatalf("got %v", reply)
		}
		counts[reply.Answer[0].(*dns.A).A.String()]++
	}
	return counts
}

func (n *node) wantOrderOfClusterDNS(server string) {
	n.Helper()
	headless := n.leaders("headless.shop.svc.cluster.local.")
	n.Logf("from %v, the headless Service's replies began with %v", server, headless)
	if min(headless["192.0.2.1"], headless["192.0.2.2"], headless["192.0.2.3"]) < 100 { // 180 are expected, give or take 11
		n.Error("that is not even")
	}
	if ordered := n.leaders("db.ordered.test."); ordered["192.0.2.1"] != 540 {
		n.Errorf("from %v, the ordered name's replies began with %v", server, ordered)
	}
}

func TestAddressesAreOrderedAsByClusterDNS(t *testing.T) {
	for name, values := range map[string][]string{"defaults": nil, "own directives": {"--set", "directives=cache"}} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.wantOrderOfClusterDNS("cluster DNS")
			n.install(values...)
			n.wantOrderOfClusterDNS("keeldns")
		})
	}
}
