// Package burst lets the packets that one read gives rise to leave in one write.
//
// A goroutine that has read several packets passes its Burst along as it handles
// each. Whoever has something to send queues it and calls [Burst.Defer]. The
// goroutine calls [Burst.End] before it reads again, so nothing ever waits for a
// packet that has not arrived.
package burst

import "slices"

// Queue holds packets that are ready to go.
type Queue interface {
	// Flush sends them, if there are any. Any goroutine may call it.
	Flush()
}

// Burst belongs to one goroutine, and must not be kept past the call that it is
// passed to. A nil Burst sends at once.
type Burst struct{ queues []Queue }

// Defer has q flushed when the burst ends.
func (b *Burst) Defer(q Queue) {
	if b == nil {
		q.Flush()
	} else if !slices.Contains(b.queues, q) {
		b.queues = append(b.queues, q)
	}
}

// End flushes the queues, and leaves b ready for the next burst.
func (b *Burst) End() {
	for _, q := range b.queues {
		q.Flush()
	}
	clear(b.queues)
	b.queues = b.queues[:0]
}
