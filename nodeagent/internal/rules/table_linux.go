package rules

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	tableName = "keeldns"
	// socketBuffer holds the largest table's batch, or the kernel's echo of it.
	socketBuffer = 4 << 20
)

var table = &nftables.Table{Name: tableName, Family: nftables.TableFamilyINet}

// Table is a connection to the table. It is not safe for concurrent use.
type Table struct {
	reader reader
	latest *Snapshot
	// listening is nil once the kernel has refused it.
	listening term
}

// NewTable returns a Table, which connects when it is first used.
func NewTable() *Table { return &Table{listening: listening} }

// Close releases the connection and leaves the table as it is.
func (t *Table) Close() { t.reader.close() }

// MatchesSockets is false once the kernel has shown that it cannot look for a
// packet's socket. The rules then notice a dead daemon only by its lease.
func (t *Table) MatchesSockets() bool { return t.listening != nil }

// Holds reports whether found has exactly the rules for spec.
func (t *Table) Holds(found *Snapshot, spec Spec) bool {
	return found.holds(build(spec, t.listening))
}

// Write turns the table from found into the rules for spec, in one transaction.
// It turns on the switches given, and turns none off.
//
// Writing is also the probe of the kernel, since a transaction that is refused
// changes nothing.
func (t *Table) Write(found *Snapshot, spec Spec, writer uint64, switches Switches) error {
	err := write(found, build(spec, t.listening), writer, switches)
	if t.listening == nil || !errors.Is(err, unix.EOPNOTSUPP) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	if err = write(found, build(spec, nil), writer, switches); err == nil {
		t.listening = nil
	}
	return err
}

// write keeps the hooks, the leases and the counters if it can, so that no
// packet notices. It cannot if a chain or set has our name and another type.
func write(found *Snapshot, chains []*chain, writer uint64, switches Switches) error {
	err := commit(func(c *nftables.Conn) error {
		c.AddTable(table)
		c.FlushTable(table)
		prune(c, found, chains)
		var missing Switches // those that are on already may be turned off meanwhile
		missing.Bypass = switches.Bypass && !found.Switches.Bypass
		missing.Blocked = switches.Blocked && !found.Switches.Blocked
		return fill(c, chains, writer, missing)
	})
	if err == nil || found.Handle == 0 {
		return err
	}
	return commit(func(c *nftables.Conn) error {
		c.AddTable(table)
		c.DelTable(table)
		c.AddTable(table)
		return fill(c, chains, writer, switches)
	})
}

// prune deletes what another version, or another program, put in the table.
func prune(c *nftables.Conn, found *Snapshot, chains []*chain) {
	for _, got := range found.chains {
		name := got.text(unix.NFTA_CHAIN_NAME)
		if !slices.ContainsFunc(chains, func(want *chain) bool {
			return want.name == name && (want.kind == "") == (got.bytes(unix.NFTA_CHAIN_HOOK) == nil)
		}) {
			c.DelChain(&nftables.Chain{Table: table, Name: name})
		}
	}
	for _, got := range found.sets {
		name := got.text(unix.NFTA_SET_NAME)
		anonymous := got.number(unix.NFTA_SET_FLAGS)&unix.NFT_SET_ANONYMOUS != 0 // it goes with its rule
		if !anonymous && !slices.ContainsFunc(sets(), func(want *nftables.Set) bool { return want.Name == name }) {
			c.DelSet(&nftables.Set{Table: table, Name: name})
		}
	}
	for _, got := range found.counters {
		if name := got.text(unix.NFTA_OBJ_NAME); got.number(unix.NFTA_OBJ_TYPE) == counterObject && !slices.Contains(counters, name) {
			c.DeleteObject(&nftables.CounterObj{Table: table, Name: name})
		}
	}
}

func fill(c *nftables.Conn, chains []*chain, writer uint64, switches Switches) error {
	for _, s := range sets() {
		var elements []nftables.SetElement
		if s.Name == setBypass && switches.Bypass || s.Name == setBlocked && switches.Blocked {
			elements = switchOn
		}
		if err := c.AddSet(s, elements); err != nil {
			return err
		}
	}
	for _, name := range counters {
		c.AddObj(&nftables.CounterObj{Table: table, Name: name})
	}
	for _, ch := range chains {
		made := &nftables.Chain{Table: table, Name: ch.name}
		if ch.kind != "" {
			made.Type, made.Policy = ch.kind, new(nftables.ChainPolicyAccept)
			made.Hooknum, made.Priority = new(nftables.ChainHook(ch.hook)), new(nftables.ChainPriority(ch.priority))
		}
		c.AddChain(made)
	}
	addRule(c, recordChain, note(writerPrefix+strconv.FormatUint(writer, 10)))
	for _, ch := range chains {
		for _, r := range ch.rules {
			addRule(c, ch.name, r)
		}
	}
	return nil
}

func addRule(c *nftables.Conn, chain string, r rule) {
	made := &nftables.Rule{Table: table, Chain: &nftables.Chain{Name: chain}, Exprs: r.exprs}
	if r.comment != "" {
		made.UserData = userdata.AppendString(nil, userdata.TypeComment, r.comment)
	}
	c.AddRule(made)
}

// Delete removes the table. That it is gone already is no error.
func (*Table) Delete() error {
	return commit(func(c *nftables.Conn) error {
		c.AddTable(table)
		c.DelTable(table)
		return nil
	})
}

// commit sends what batch queues as one transaction.
func commit(batch func(*nftables.Conn) error) error {
	c, err := nftables.New(nftables.WithSockOptions(func(conn *netlink.Conn) error {
		return errors.Join(conn.SetReadBuffer(socketBuffer), conn.SetWriteBuffer(socketBuffer), conn.SetDeadline(time.Now().Add(netlinkTimeout)))
	}))
	if err == nil {
		err = batch(c)
	}
	if err == nil {
		err = c.Flush()
	}
	// The kernel refuses each message that depends on a refused one. The first is the cause.
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		err = errno
	}
	if err != nil {
		return fmt.Errorf("write nftables table inet %s: %w", tableName, err)
	}
	return nil
}
