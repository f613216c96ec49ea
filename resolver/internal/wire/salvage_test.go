package wire

import (
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
)

// The parts of a reply for salvagedKey.
const (
	rawA        = "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x1e\x00\x04\xc0\x00\x02\x01"
	rawEmptyA   = "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x1e\x00\x00"
	rawOPT      = "\x00\x00\x29\x04\xd0\x00\x00\x00\x00\x00\x00"
	rawBadVers  = "\x00\x00\x29\x04\xd0\x01\x00\x00\x00\x00\x00"
	rawNonsense = "\xff\xff\x00\x01\x00\x01"
)

var salvagedKey = NewKey("\x01a\x04test\x00", dns.TypeA, dns.ClassINET)

func rawReply(answers, additional byte, records ...string) []byte {
	header := []byte{0, 0, 0x81, 0x80, 0, 1, 0, answers, 0, 0, 0, additional}
	return slices.Concat(header, []byte(salvagedKey.question()+strings.Join(records, "")))
}

func TestSalvageReadsWhatAStubWould(t *testing.T) {
	for name, c := range map[string]struct {
		reply   []byte
		kind    Kind
		records int
	}{
		"the query's OPT first":         {rawReply(2, 1, rawOPT, rawA, rawA), Success, 2},
		"an additional record too many": {rawReply(1, 2, rawA, rawOPT), Success, 1},
		"an answer too many":            {rawReply(2, 1, rawA, rawOPT), Success, 1},
		"a broken additional record":    {rawReply(1, 1, rawA, rawNonsense), Success, 1},
		"cut within a record":           {rawReply(3, 1, rawA, rawA, rawA[:13]), Partial, 2},
		"cut before a record's type":    {rawReply(3, 1, rawA, rawA, rawA[:2]), Partial, 2},
		"an extended response code":     {rawReply(1, 1, rawBadVers, rawA), Failure, 0},
	} {
		a, err := Salvage(salvagedKey, c.reply)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if a.Kind != c.kind || a.records() != c.records {
			t.Errorf("%s: got kind %d with %d records, want kind %d with %d", name, a.Kind, a.records(), c.kind, c.records)
		}
	}
}

func TestSalvageMakesNoDenialOfBrokenAnswers(t *testing.T) {
	for _, record := range []string{rawA[:13], rawEmptyA, rawNonsense} {
		if a, err := Salvage(salvagedKey, rawReply(1, 0, record)); err == nil {
			t.Errorf("%q: got kind %d", record, a.Kind)
		}
	}
}

func FuzzSalvage(f *testing.F) {
	f.Add(rawReply(2, 1, rawOPT, rawA, rawA))
	f.Add(rawReply(3, 1, rawA, rawA[:13]))
	f.Fuzz(func(t *testing.T, reply []byte) {
		a, err := Salvage(salvagedKey, reply)
		if err != nil {
			return
		}
		if _, err := a.Msg(); err != nil {
			t.Errorf("no client could read the answer: %v", err)
		}
	})
}
