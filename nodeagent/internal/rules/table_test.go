//go:build e2e && linux

package rules

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/nftables/expr"

	"github.com/keeldns/keeldns/internal/netlab"
)

// largestSpec is as large as the daemon ever asks for.
func largestSpec() Spec {
	spec := example()
	spec.Local, spec.Fallback, spec.Nameservers = nil, nil, nil
	for i := 1; i <= 8; i++ {
		for _, prefix := range []string{"10.0.%d.%d", "fd00:%d::%d"} {
			ip := func(subnet int) netip.Addr { return netip.MustParseAddr(fmt.Sprintf(prefix, subnet, i)) }
			spec.Local, spec.Nameservers = append(spec.Local, ip(1)), append(spec.Nameservers, ip(2))
			if i <= 4 {
				spec.Fallback = append(spec.Fallback, netip.AddrPortFrom(ip(3), 5353))
			}
		}
	}
	return spec
}

func writeAndRead(t *testing.T, node *netlab.Namespace, table *Table, spec Spec) (written *Snapshot) {
	t.Helper()
	t.Cleanup(table.Close)
	err := node.Do(func() error {
		found, err := table.Read()
		if err != nil {
			return err
		}
		if err := table.Write(found, spec, 7, Switches{}); err != nil {
			return err
		}
		written, err = table.Read()
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return written
}

func TestWhatIsWrittenIsRecognised(t *testing.T) {
	node, spec := netlab.New(t), largestSpec()
	first := writeAndRead(t, node, NewTable(), spec)
	table := NewTable()
	second := writeAndRead(t, node, table, spec)
	for _, c := range build(spec, listening) {
		for i, got := range second.rules[c.name] {
			if !sameRule(c.rules[i], got) {
				t.Errorf("rule %d of chain %s reads back differently", i, c.name)
			}
		}
	}
	if !table.Holds(second, spec) || !second.Spec.Equal(spec) || second.Writer != 7 || !table.MatchesSockets() {
		t.Errorf("read back %+v by %d", second.Spec, second.Writer)
	}
	if first.Handle != second.Handle || second.Generation != first.Generation+1 {
		t.Error("the table was not rewritten in place, in one transaction")
	}
	spec.Tracked = !spec.Tracked
	if table.Holds(second, spec) {
		t.Error("the table also holds another spec")
	}
}

func TestKernelThatCannotMatchSockets(t *testing.T) {
	// The kernel refuses an unknown key just as Linux 5.4 refuses "wildcard".
	node, spec := netlab.New(t), example()
	table := &Table{listening: term{&expr.Socket{Key: 200, Register: 1}}.is(0)}
	written := writeAndRead(t, node, table, spec)
	if table.MatchesSockets() || !table.Holds(written, spec) {
		t.Errorf("matches sockets: %t, holds: %t", table.MatchesSockets(), table.Holds(written, spec))
	}
	if listing := node.Run("nft", "list", "ruleset"); strings.Contains(listing, "socket") || !strings.Contains(listing, "dnat") {
		t.Errorf("rules:\n%s", listing)
	}
}
