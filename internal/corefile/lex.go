package corefile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf16"

	"github.com/coredns/caddy/caddyfile"
)

// endMark is appended to the text. The lexer lets an unclosed quote run to the
// end of its input without complaint, and then this word goes missing. The text
// itself cannot contain it.
const endMark = "\x00"

var (
	lineEnds = strings.NewReplacer("\ufeff", "", "\r\n", "\n", "\r", "\n")
	// gluedComment matches "word#two words". The lexer ends such a comment at the
	// next space, and would hand on the rest of it as arguments.
	gluedComment = lazyRegexp(`^(?:[^"#]|"(?:[^"\\]|\\.)*")*[^ "#]#[^ ]* +[^ #\n]`)
)

// word is a word of a file, without its quotes.
type word struct {
	at   place
	text string
}

// lex splits a file into words. They mean nothing if it has reported a mistake.
func lex(file string, data []byte, r *report) (words []word, ok bool) {
	ok = true
	if len(data) > maxFileSize {
		r.fail(place{file, 1}, fmt.Sprintf("the file is larger than %d MiB", maxFileSize>>20))
		return nil, false
	}
	text := PlainText(data)
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, endMark) {
			r.fail(place{file, number}, "NUL byte: save the file as UTF-8 text")
			return nil, false
		}
		if strings.Contains(line, "#") && gluedComment().MatchString(line) {
			r.fail(place{file, number}, `put a space before the "#" that starts a comment`)
			ok = false
		}
	}

	for d := caddyfile.NewDispenser(file, strings.NewReader(text+"\n"+endMark)); d.Next(); {
		words = append(words, word{place{file, d.Line()}, d.Val()})
	}
	for _, w := range words {
		switch {
		case strings.Contains(w.text, "\n") && words[len(words)-1].text != endMark:
			r.fail(w.at, "the quote opened on this line is not closed")
			return nil, false
		case w.text == "{}" || w.text != "{" && strings.HasSuffix(w.text, "{"):
			r.fail(w.at, quote(w.text)+": put spaces around each brace")
			ok = false
		}
	}
	return words[:len(words)-1], ok
}

// PlainText undoes what editors do to a file: UTF-16, byte-order marks, other
// line ends and other kinds of space.
func PlainText(data []byte) string {
	text := string(data)
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		text = decodeUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		text = decodeUTF16(data, binary.BigEndian)
	}
	return strings.Map(func(r rune) rune {
		if r != '\n' && unicode.IsSpace(r) {
			return ' '
		}
		return r
	}, lineEnds.Replace(text))
}

func decodeUTF16(data []byte, order binary.ByteOrder) string {
	units := make([]uint16, 0, len(data)/2+1)
	for ; len(data) >= 2; data = data[2:] {
		units = append(units, order.Uint16(data))
	}
	if len(data) > 0 {
		units = append(units, unicode.ReplacementChar)
	}
	return string(utf16.Decode(units))
}
