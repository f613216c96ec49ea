// Package regexpsize estimates what package regexp will allocate for a pattern, without
// compiling it. The length of a pattern says little: x{1000} is a thousand instructions.
package regexpsize

import (
	"regexp/syntax"
	"slices"
	"unicode"
)

const (
	// base is a compiled expression with no instructions.
	base = 512
	// instructionSize includes the room that a growing slice leaves unused.
	instructionSize = 64
	rangeSize       = 12
	// An instruction that takes a character points into the node that it was parsed as.
	nodeSize = 128

	// An anchored pattern with fewer instructions than maxOnePass gets a second program,
	// in which each instruction has its own list of the characters that may come next.
	maxOnePass             = 1000
	onePassInstructionSize = 112
	onePassRangeSize       = 20

	// A match has a thread for each instruction in two queues, each with the places of all groups.
	threadSize = 2 * 88
	groupSize  = 2 * 20
	// backtrackerSize is for the matcher that short programs use instead.
	backtrackerSize = 64 << 10
)

// Size is in bytes, and errs on the high side.
type Size struct {
	// Compiled is held for as long as the expression is.
	Compiled int64
	// Matching is held besides by each goroutine that runs it, and while it is compiled.
	Matching int64
}

// Of returns the zero Size for a pattern that does not parse.
func Of(pattern string) Size {
	tree, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return Size{}
	}
	w := walker{distinct: make(map[[2]rune]bool)}
	p := w.walk(tree)
	const failAndMatch = 2
	p.others += failAndMatch
	instructions := p.readers + p.others

	size := Size{Compiled: base + int64(len(pattern)) + instructions*instructionSize + w.nodes*nodeSize + w.written*rangeSize}
	// Up to half of the others may not be needed.
	if w.anchored && p.readers+p.others/2 < maxOnePass {
		ranges := p.ranges + p.others*int64(len(w.distinct))
		size.Compiled += instructions*onePassInstructionSize + ranges*onePassRangeSize
	}
	size.Matching = backtrackerSize + instructions*threadSize + (p.readers+1)*groupSize*int64(tree.MaxCap()+1)
	return size
}

// program counts the instructions that an expression becomes.
type program struct {
	// readers take a character, out of so many ranges in all. The others only branch or mark.
	readers, ranges, others int64
}

func (p program) plus(q program) program {
	return program{p.readers + q.readers, p.ranges + q.ranges, p.others + q.others}
}

func (p program) times(n int) program {
	return program{p.readers * int64(n), p.ranges * int64(n), p.others * int64(n)}
}

type walker struct {
	anchored bool
	nodes    int64
	// written counts the ranges of characters in the pattern, and distinct has each once.
	written  int64
	distinct map[[2]rune]bool
}

func (w *walker) walk(re *syntax.Regexp) (p program) {
	for _, sub := range re.Sub {
		p = p.plus(w.walk(sub))
	}
	switch re.Op {
	case syntax.OpLiteral:
		return w.literal(re)
	case syntax.OpCharClass:
		return w.class(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return w.class([]rune{0, '\n' - 1, '\n' + 1, '\U0010FFFF'})
	case syntax.OpRepeat:
		p = p.times(max(re.Min, re.Max, 1))
		if re.Max < 0 {
			p.others += 2
		} else {
			p.others += int64(re.Max - re.Min)
		}
	case syntax.OpConcat:
	case syntax.OpAlternate:
		p.others += int64(len(re.Sub))
	case syntax.OpCapture, syntax.OpStar:
		p.others += 2
	case syntax.OpBeginText:
		w.anchored = true
		p.others++
	default:
		p.others++
	}
	return p
}

func (w *walker) literal(re *syntax.Regexp) (p program) {
	w.nodes++
	for _, r := range re.Rune {
		w.written++
		p.readers++
		p.ranges++
		w.distinct[[2]rune{r, r}] = true
		for other := unicode.SimpleFold(r); re.Flags&syntax.FoldCase != 0 && other != r; other = unicode.SimpleFold(other) {
			p.ranges++
			w.distinct[[2]rune{other, other}] = true
		}
	}
	return p
}

// class takes pairs of a first and a last character.
func (w *walker) class(pairs []rune) program {
	for pair := range slices.Chunk(pairs, 2) {
		w.distinct[[2]rune(pair)] = true
	}
	ranges := int64(len(pairs) / 2)
	w.nodes++
	w.written += ranges
	return program{readers: 1, ranges: ranges}
}
