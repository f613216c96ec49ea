package corefile

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/coredns/caddy/caddyfile"
)

const (
	// maxDepth is how far braces nest: a server block, and a directive's options.
	maxDepth = 2
	// maxValue bounds the value of an environment variable, in bytes.
	maxValue = 1024
)

// variable matches both ways to name an environment variable.
var variable = regexp.MustCompile(`\{\$[^{}]+\}|\{%[^{}%]+%\}`)

// statement is a line of words and the braced statements after it. At the top
// it is a server block, inside that a directive, and inside that an option.
type statement struct {
	line int
	name string
	args []string
	body []statement
	// damaged means that a mistake in the words has been reported already.
	damaged bool
}

// grammar groups words into statements. It stands in for caddyfile.Parse, which
// gives a block's keys no line, takes a stray word for a new block, lets one
// closing brace close two blocks and does not return if a variable names itself.
type grammar struct {
	*report
	lookupEnv func(string) (string, bool)
	words     []caddyfile.Token
	// line is where the word last taken ends.
	line int
}

// serverBlocks returns the statements of the file. It returns none if the braces
// are wrong, since all that follows from that would be noise.
func (g *grammar) serverBlocks() []statement {
	if len(g.words) == 0 {
		g.fail(1, "the file has no server block")
	}
	if !g.balanced() {
		return nil
	}
	var blocks []statement
	for len(g.words) > 0 {
		block := g.header()
		ok := true
		switch {
		case g.at("{"):
			block.body, ok = g.braced(1)
		case block.name == "import": // It has no body, and is refused by name.
		case len(blocks) == 0 && g.atDirective():
			block.body, ok = g.statements(1) // A file's only block needs no braces.
		default:
			g.fail(block.line, quote(block.name)+` is outside any server block; a block is "ZONE { ... }"`)
			continue
		}
		if !ok {
			return nil
		}
		blocks = append(blocks, block)
	}
	return blocks
}

// balanced reports whether every brace has a partner.
func (g *grammar) balanced() bool {
	var open []int
	for _, w := range g.words {
		switch {
		case w.Text == "{":
			open = append(open, w.Line)
		case w.Text == "}" && len(open) == 0:
			g.fail(w.Line, `this "}" closes nothing`)
			return false
		case w.Text == "}":
			open = open[:len(open)-1]
		}
	}
	if len(open) > 0 {
		g.fail(open[len(open)-1], `a "}" is missing from the block that opens here`)
	}
	return len(open) == 0
}

// header takes the keys of a server block. A comma after a key carries the list
// on to the next line.
func (g *grammar) header() statement {
	s := statement{line: g.words[0].Line}
	var keys []string
	comma := false
	for g.atWord() && (len(keys) == 0 || comma || g.onSameLine()) {
		var key string
		key, comma = strings.CutSuffix(g.expand(g.take(), &s), ",")
		keys = append(keys, key)
	}
	switch {
	case len(keys) == 0:
		g.fail(s.line, `a server block needs a zone before its "{", such as "."`)
		s.damaged = true
		return s
	case comma:
		g.fail(g.line, "a zone must follow the comma")
	}
	s.name, s.args = keys[0], keys[1:]
	return s
}

// braced takes an opening brace, the statements after it and the closing brace.
func (g *grammar) braced(depth int) ([]statement, bool) {
	if open := g.take(); depth > maxDepth {
		g.fail(open.Line, `an option cannot have a block of its own; is a "}" missing above?`)
		return nil, false
	}
	body, ok := g.statements(depth)
	if ok {
		g.take()
	}
	return body, ok
}

// statements takes statements up to a closing brace or the end of the file.
func (g *grammar) statements(depth int) ([]statement, bool) {
	var list []statement
	for g.atWord() {
		s := statement{line: g.words[0].Line}
		s.name = g.expand(g.take(), &s)
		for g.atWord() && g.onSameLine() {
			s.args = append(s.args, g.expand(g.take(), &s))
		}
		if g.at("{") && g.onSameLine() {
			var ok bool
			if s.body, ok = g.braced(depth + 1); !ok {
				return nil, false
			}
			if g.atWord() && g.onSameLine() {
				g.fail(g.line, quote(g.words[0].Text)+` follows a "}"; start a new line`)
			}
		}
		list = append(list, s)
	}
	if g.at("{") {
		g.fail(g.words[0].Line, `a "{" must be on the line of its directive`)
		return nil, false
	}
	return list, true
}

// expand returns a word of s with its environment variables filled in. Their
// values are not expanded again, nor split into words.
func (g *grammar) expand(w caddyfile.Token, s *statement) string {
	text := variable.ReplaceAllStringFunc(w.Text, func(reference string) string {
		name := strings.Trim(reference, "{$%}")
		value, ok := g.lookupEnv(name)
		switch {
		case !ok:
			g.fail(w.Line, "the environment variable "+quote(name)+" is not set")
		case len(value) > maxValue:
			g.fail(w.Line, fmt.Sprintf("the environment variable %s is longer than %d bytes", quote(name), maxValue))
		default:
			return value
		}
		s.damaged = true
		return ""
	})
	if text == "" && !s.damaged {
		g.fail(w.Line, "the word "+quote(w.Text)+" is empty")
		s.damaged = true
	}
	return text
}

func (g *grammar) take() caddyfile.Token {
	w := g.words[0]
	g.words, g.line = g.words[1:], w.Line+strings.Count(w.Text, "\n")
	return w
}

func (g *grammar) atDirective() bool {
	if len(g.words) == 0 {
		return false
	}
	_, ok := directives[g.words[0].Text]
	return ok
}

func (g *grammar) at(brace string) bool { return len(g.words) > 0 && g.words[0].Text == brace }
func (g *grammar) atWord() bool         { return len(g.words) > 0 && !g.at("{") && !g.at("}") }
func (g *grammar) onSameLine() bool     { return g.words[0].Line == g.line }
