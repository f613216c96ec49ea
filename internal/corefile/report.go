package corefile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/keeldns/keeldns/internal/suggest"
)

const (
	// maxRemarks bounds the mistakes, and the notes, reported for one file.
	maxRemarks = 100
	// maxQuoted bounds how much of a word a message repeats.
	maxQuoted = 80
)

// report collects the mistakes and notes of one file.
type report struct {
	file            string
	mistakes, notes remarks
}

func (r *report) fail(line int, text string) { r.mistakes.add(line, text) }
func (r *report) note(line int, text string) { r.notes.add(line, text) }

// err returns every mistake, one to a line, or nil.
func (r *report) err() error {
	if len(r.mistakes) == 0 {
		return nil
	}
	return errors.New(strings.Join(r.mistakes.lines(r.file), "\n"))
}

type remark struct {
	line int
	text string
}

type remarks []remark

func (rs *remarks) add(line int, text string) {
	switch r := (remark{line, text}); {
	case len(*rs) > maxRemarks || slices.Contains(*rs, r):
	case len(*rs) == maxRemarks:
		*rs = append(*rs, remark{line, fmt.Sprintf("there is more to report, but only %d items are shown", maxRemarks)})
	default:
		*rs = append(*rs, r)
	}
}

// lines formats the remarks in the order of the file.
func (rs remarks) lines(file string) []string {
	var lines []string
	for _, r := range slices.SortedStableFunc(slices.Values(rs), func(a, b remark) int { return cmp.Compare(a.line, b.line) }) {
		lines = append(lines, fmt.Sprintf("%s:%d: %s", file, r.line, r.text))
	}
	return lines
}

// quote makes a word from the file fit for a message: short, on one line, and
// with look-alike and invisible characters spelt out.
func quote(word string) string {
	if len(word) > maxQuoted {
		word = word[:maxQuoted] + "..."
	}
	return strconv.QuoteToASCII(word)
}

// unknown describes a word that is none of valid, and says what to write instead.
func unknown(kind, word string, valid []string) error {
	if near := suggest.Nearest(word, valid); near != "" {
		return fmt.Errorf("unknown %s %s; did you mean %q?", kind, quote(word), near)
	}
	if len(valid) == 0 {
		return fmt.Errorf("unknown %s %s; there are none", kind, quote(word))
	}
	return fmt.Errorf("unknown %s %s; expected one of: %s", kind, quote(word), strings.Join(valid, ", "))
}

// unsupported describes something that CoreDNS has and keeldns does not.
func unsupported(kind, word string) error {
	return fmt.Errorf("the CoreDNS %s %s is not supported", kind, quote(word))
}
