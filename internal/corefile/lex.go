package corefile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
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
	gluedComment = regexp.MustCompile(`^(?:[^"#]|"[^"]*")*[^ "#]#[^ ]* +[^ #\n]`)
)

// lex splits a Corefile into words. Its result means nothing once it has
// reported a mistake.
func lex(data []byte, r *report) []caddyfile.Token {
	if len(data) > maxFileSize {
		r.fail(1, fmt.Sprintf("the file is larger than %d MiB", maxFileSize>>20))
		return nil
	}
	text := plainText(data)
	number := 0
	for line := range strings.Lines(text) {
		number++
		if strings.Contains(line, endMark) {
			r.fail(number, "NUL byte: save the file as UTF-8 text")
			return nil
		}
		if strings.Contains(line, "#") && gluedComment.MatchString(line) {
			r.fail(number, `put a space before the "#" that starts a comment`)
		}
	}

	var words []caddyfile.Token
	for d := caddyfile.NewDispenser(r.file, strings.NewReader(text+"\n"+endMark)); d.Next(); {
		words = append(words, caddyfile.Token{Line: d.Line(), Text: d.Val()})
	}
	for _, w := range words {
		switch {
		case strings.Contains(w.Text, "\n") && words[len(words)-1].Text != endMark:
			r.fail(w.Line, "the quote opened on this line is not closed")
			return nil
		case w.Text == "{}" || w.Text != "{" && strings.HasSuffix(w.Text, "{"):
			r.fail(w.Line, quote(w.Text)+": put spaces around each brace")
		}
	}
	return words[:len(words)-1]
}

// plainText undoes what editors do to a file: UTF-16, byte-order marks, other
// line ends and other kinds of space.
func plainText(data []byte) string {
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
