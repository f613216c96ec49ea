package rules

import (
	"bytes"
	"errors"
	"reflect"
	"slices"
	"strings"

	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

const (
	readAttempts    = 5
	tableHandleAttr = 4 // NFTA_TABLE_HANDLE
	verdictAccept   = 1 // NF_ACCEPT
)

// ErrBusy means that others changed the ruleset during every attempt to read it.
var ErrBusy = errors.New("the nftables ruleset kept changing while it was read")

// Snapshot is the table as the kernel held it at one moment.
type Snapshot struct {
	// Spec is what the table's record says, whether or not the rules agree.
	Spec Spec
	// Writer identifies the instance that wrote the rules, and is 0 without any.
	Writer uint64
	// Handle is different each time that the table is made, and 0 without one.
	Handle uint64
	// Generation counts the commits to the node's whole ruleset.
	Generation uint32
	Switches   Switches

	dormant                bool
	chains, sets, counters []attributes
	rules                  map[string][]attributes
}

// Read returns the table. It costs one request unless the ruleset has changed.
func (t *Table) Read() (*Snapshot, error) {
	var read *Snapshot
	for range readAttempts {
		generation, err := t.reader.generation()
		if err != nil {
			return nil, err
		}
		if read != nil && read.Generation == generation {
			t.latest = read
		}
		if t.latest != nil && t.latest.Generation == generation {
			return t.latest, nil
		}
		if read, err = t.reader.snapshot(generation); err != nil {
			return nil, err
		}
	}
	return nil, ErrBusy
}

func (r *reader) snapshot(generation uint32) (*Snapshot, error) {
	s := &Snapshot{Generation: generation, rules: map[string][]attributes{}}
	tables, err := r.get(unix.NFT_MSG_GETTABLE, 0, tableName)
	if len(tables) == 0 {
		return s, err
	}
	s.Handle = tables[0].number(tableHandleAttr)
	s.dormant = tables[0].number(unix.NFTA_TABLE_FLAGS)&unix.NFT_TABLE_F_DORMANT != 0
	var all []attributes
	for message, into := range map[int]*[]attributes{
		unix.NFT_MSG_GETCHAIN: &s.chains, unix.NFT_MSG_GETSET: &s.sets, unix.NFT_MSG_GETOBJ: &s.counters, unix.NFT_MSG_GETRULE: &all,
	} {
		if *into, err = r.list(message); err != nil {
			return nil, err
		}
	}
	var record []string
	for _, rule := range all {
		name := rule.text(unix.NFTA_RULE_CHAIN)
		comment := commentOf(rule)
		if name == recordChain {
			record = append(record, comment)
		}
		// Who wrote the rules makes no difference to what they do.
		if name != recordChain || !strings.HasPrefix(comment, writerPrefix) {
			s.rules[name] = append(s.rules[name], rule)
		}
	}
	s.Spec, s.Writer = parseRecord(record)
	s.Switches, err = r.switches()
	return s, err
}

func commentOf(rule attributes) string {
	for b := rule.bytes(unix.NFTA_RULE_USERDATA); len(b) >= 2 && len(b) >= 2+int(b[1]); b = b[2+int(b[1]):] {
		if userdata.Type(b[0]) == userdata.TypeComment {
			return unix.ByteSliceToString(b[2 : 2+int(b[1])])
		}
	}
	return ""
}

// SameRules reports whether nobody touched the table's chains and rules between
// the two snapshots. The other one may be nil.
func (s *Snapshot) SameRules(other *Snapshot) bool {
	return s == other || other != nil && s.Handle == other.Handle && s.Writer == other.Writer && s.dormant == other.dormant &&
		reflect.DeepEqual(s.chains, other.chains) && reflect.DeepEqual(s.rules, other.rules)
}

// holds reports whether the table has exactly these chains, and is in force.
func (s *Snapshot) holds(chains []*chain) bool {
	if s.dormant || s.Writer == 0 || len(s.chains) != len(chains) {
		return false
	}
	for _, want := range chains {
		i := slices.IndexFunc(s.chains, func(got attributes) bool { return got.text(unix.NFTA_CHAIN_NAME) == want.name })
		if i < 0 || !sameHook(want, s.chains[i]) || !slices.EqualFunc(want.rules, s.rules[want.name], sameRule) {
			return false
		}
	}
	return true
}

func sameHook(want *chain, got attributes) bool {
	hook := got.nested(unix.NFTA_CHAIN_HOOK)
	if want.kind == "" {
		return len(hook) == 0
	}
	return got.text(unix.NFTA_CHAIN_TYPE) == string(want.kind) &&
		got.number(unix.NFTA_CHAIN_POLICY) == verdictAccept &&
		uint32(hook.number(unix.NFTA_HOOK_HOOKNUM)) == want.hook &&
		int32(hook.number(unix.NFTA_HOOK_PRIORITY)) == want.priority
}

func sameRule(want rule, got attributes) bool {
	return want.comment == commentOf(got) && slices.EqualFunc(want.exprs, got.nested(unix.NFTA_RULE_EXPRESSIONS), sameExpr)
}

func sameExpr(want expr.Any, element netlink.Attribute) bool {
	encoded, err := expr.Marshal(unix.NFPROTO_INET, want)
	got := parse(element.Data)
	// google/nftables does not send the flag that inverts a lookup unless it is set.
	if _, ok := want.(*expr.Lookup); ok && got.nested(unix.NFTA_EXPR_DATA).number(unix.NFTA_LOOKUP_FLAGS) != 0 {
		return false
	}
	return err == nil && reflects(got, parse(encoded))
}

// reflects reports whether the kernel's attributes say what the sent ones did.
// The kernel adds some, by version, leaves out or shortens some that are 0, and
// ends names with a 0.
func reflects(got, sent attributes) bool {
	for _, a := range sent {
		value := got.bytes(a.Type)
		switch {
		case a.Type&unix.NLA_F_NESTED != 0:
			if !reflects(parse(value), parse(a.Data)) {
				return false
			}
		case !bytes.Equal(bytes.TrimRight(value, "\x00"), bytes.TrimRight(a.Data, "\x00")):
			return false
		}
	}
	return true
}
