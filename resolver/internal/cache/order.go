package cache

import "math/bits"

// order is what is known of how upstream orders a name's addresses.
type order uint8

const (
	// fixed is also the order of an answer that has no choice of address.
	fixed order = iota
	undecided
	rotating
)

const (
	// historyLen is how many fetches are remembered, and so the most that are made to decide.
	historyLen = 15
	// leadChanges is how often the first address must have changed in those. Fewer
	// may be an ordered list that was edited; a shuffle of two has fewer once in 270.
	leadChanges = 3
)

// history has a bit for each of the latest fetches of a name, set if it changed
// the first address. One more bit, above those, marks how many there are.
type history uint16

const noFetches history = 1

func (h history) full() bool { return h>>historyLen != 0 }

func (h history) add(changed bool) history {
	next := h << 1
	if h.full() {
		next |= 1 << historyLen
	}
	if changed {
		next |= 1
	}
	return next
}

func (h history) order() order {
	switch {
	case bits.OnesCount16(uint16(h))-1 >= leadChanges:
		return rotating
	case h.full():
		return fixed
	}
	return undecided
}

// learnOrder compares e with the entry that it replaces, which may be nil.
//
// A cached answer would send all of a node's clients to one address, where upstream
// spreads them. But some servers put the nearest or the primary address first, so an
// answer is rotated only once upstream has been seen to do so.
func (e *entry) learnOrder(old *entry) {
	first := e.answer.FirstOfSeveral()
	if first == nil {
		return
	}
	e.history = noFetches
	if old != nil && old.history != 0 {
		e.history = old.history.add(string(first) != string(old.answer.FirstOfSeveral()))
	}
	e.order = e.history.order()
}
