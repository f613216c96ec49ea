package rules

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"golang.org/x/sys/unix"

	"github.com/keeldns/keeldns/nodeagent/internal/firewall"
)

const (
	// The leases: local addresses, and the families of the host's listeners.
	setAlive4, setAlive6, setIntercepting = "alive4", "alive6", "intercepting"
	// The source ports of the host's untracked TCP connections.
	setStreams = "streams"
	// The users whose queries are not intercepted, because a socket of theirs was bound to a link.
	setExempt = "exempt"
	// Switches, which are on while they hold the element "udp".
	setBypass, setBlocked, setTrial = "bypass", "blocked", "trial"

	counterQueriesSeen, counterQueriesPassed = "queries_seen", "queries_passed"
	counterRepliesSent, counterRepliesPassed = "replies_sent", "replies_passed"

	// A set's size counts the elements that are gone but not yet collected.
	smallSet, portSet = 1024, 65535
)

var (
	counters = []string{counterQueriesSeen, counterQueriesPassed, counterRepliesSent, counterRepliesPassed}
	switchOn = []nftables.SetElement{{Key: []byte{unix.IPPROTO_UDP}}}
)

func sets() []*nftables.Set {
	all := []*nftables.Set{
		{Name: setAlive4, KeyType: nftables.TypeIPAddr, Dynamic: true, HasTimeout: true, Size: smallSet},
		{Name: setAlive6, KeyType: nftables.TypeIP6Addr, Dynamic: true, HasTimeout: true, Size: smallSet},
		{Name: setIntercepting, KeyType: nftables.TypeNFProto, Dynamic: true, HasTimeout: true, Size: smallSet},
		{Name: setStreams, KeyType: nftables.TypeInetService, Dynamic: true, HasTimeout: true, Size: portSet},
		{Name: setExempt, KeyType: nftables.TypeUID, Dynamic: true, HasTimeout: true, Size: smallSet},
		{Name: setTrial, KeyType: nftables.TypeInetProto, Dynamic: true, HasTimeout: true, Size: smallSet},
		{Name: setBypass, KeyType: nftables.TypeInetProto},
		{Name: setBlocked, KeyType: nftables.TypeInetProto},
	}
	for i, s := range all {
		// Left at 0, the ID would come from an unguarded global counter.
		s.Table, s.ID = table, uint32(i+1)
	}
	return all
}

func set(name string) *nftables.Set {
	all := sets()
	return all[slices.IndexFunc(all, func(s *nftables.Set) bool { return s.Name == name })]
}

// Switches keep the leases from being renewed, whichever daemon tries.
type Switches struct {
	// Bypass is the operator's, and holds back every lease.
	Bypass bool
	// Blocked means that a firewall drops pods' queries. Interception goes on.
	Blocked bool
}

func (r *reader) switches() (Switches, error) {
	bypass, err := r.keys(setBypass)
	if err != nil {
		return Switches{}, err
	}
	blocked, err := r.keys(setBlocked)
	return Switches{Bypass: len(bypass) > 0, Blocked: len(blocked) > 0}, err
}

// SetBypass turns the bypass on or off. Turning it on makes the table if there
// is none, so that it holds for a daemon that has yet to start.
func (t *Table) SetBypass(on bool) error {
	found, err := t.Read()
	if err != nil || found.Switches.Bypass == on {
		return err
	}
	return commit(func(c *nftables.Conn) error {
		if !on {
			c.FlushSet(set(setBypass))
			return nil
		}
		c.AddTable(table)
		return c.AddSet(set(setBypass), switchOn)
	})
}

// Block ends the leases of the local addresses until [Table.Unblock].
func (*Table) Block() error {
	return commit(func(c *nftables.Conn) error {
		c.FlushSet(set(setAlive4))
		c.FlushSet(set(setAlive6))
		return c.SetAddElements(set(setBlocked), switchOn)
	})
}

// Unblock lets the leases be renewed again.
func (*Table) Unblock() error {
	return commit(func(c *nftables.Conn) error {
		c.FlushSet(set(setBlocked))
		c.FlushSet(set(setTrial))
		return nil
	})
}

// Trial gives the daemon the next query from a pod, and only that one, without
// a lease.
func (*Table) Trial() error {
	return commit(func(c *nftables.Conn) error { return c.SetAddElements(set(setTrial), switchOn) })
}

// Activity is the part of the table that packets change.
type Activity struct {
	// Alive are the local addresses whose lease holds.
	Alive []netip.Addr
	// Intercepting is the number of host listeners whose lease holds.
	Intercepting int
	// TrialWaiting means that no query has come since [Table.Trial].
	TrialWaiting bool
	Counts       firewall.Counts
}

// changingSets leaves out the sets that nothing in s can fill, since an idle
// daemon spends much of its time reading them.
func (s *Snapshot) changingSets() []string {
	var names []string
	if slices.ContainsFunc(s.Spec.Local, netip.Addr.Is4) {
		names = append(names, setAlive4)
	}
	if slices.ContainsFunc(s.Spec.Local, netip.Addr.Is6) {
		names = append(names, setAlive6)
	}
	if len(s.Spec.Listeners) > 0 {
		names = append(names, setIntercepting)
	}
	if s.Switches.Blocked {
		names = append(names, setTrial)
	}
	return names
}

// Activity reads the leases and the counters of the table that was found.
func (t *Table) Activity(found *Snapshot) (Activity, error) {
	var a Activity
	for _, name := range found.changingSets() {
		keys, err := t.reader.keys(name)
		if err != nil {
			return a, err
		}
		switch name {
		case setIntercepting:
			a.Intercepting = len(keys)
		case setTrial:
			a.TrialWaiting = len(keys) > 0
		default:
			for _, key := range keys {
				ip, _ := netip.AddrFromSlice(key)
				a.Alive = append(a.Alive, ip)
			}
		}
	}
	objects, err := t.reader.list(unix.NFT_MSG_GETOBJ)
	packets := map[string]uint64{}
	for _, object := range objects {
		packets[object.text(unix.NFTA_OBJ_NAME)] = object.nested(unix.NFTA_OBJ_DATA).number(unix.NFTA_COUNTER_PACKETS)
	}
	a.Counts = firewall.Counts{
		Queries: firewall.Passage{Entered: packets[counterQueriesSeen], Passed: packets[counterQueriesPassed]},
		Replies: firewall.Passage{Entered: packets[counterRepliesSent], Passed: packets[counterRepliesPassed]},
	}
	return a, err
}
