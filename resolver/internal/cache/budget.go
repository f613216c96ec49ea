package cache

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// shedSteps is how finely a full budget is trimmed. Each step looks at every cache,
// so it frees room for more than one entry.
const shedSteps = 1024

// Budget is a number of bytes that several caches share, on top of their own bounds.
//
// Names that were asked for only once go first, from the cache that has the most of
// them. Only when few of those are left does a cache lose names that are in use, and
// then it is the largest. So a flood in one zone cannot push out what another uses.
//
// The zero value has no caches. Its lock is taken before a cache's.
type Budget struct {
	// entries is the weight of all entries, and room the most that it may be.
	entries, room atomic.Int64

	mu     sync.Mutex
	caches []*Cache
	tables int64
}

// Share makes caches the ones that share b. Any others keep only their own bounds.
// [Budget.SetLimit] must follow.
func (b *Budget) Share(caches []*Cache) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, c := range b.caches {
		c.join(nil)
	}
	b.caches = slices.Clone(caches)
	b.tables = 0
	for _, c := range caches {
		b.tables += c.join(b)
	}
}

// SetLimit sets the bytes for entries and tables together, and evicts what is beyond them.
func (b *Budget) SetLimit(limit int64, now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// Tables keep their size when the limit falls, and must not leave no room at all.
	b.room.Store(max(limit-b.tables, limit/2))
	b.trim(now)
}

// Used is the bytes that count against the limit.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.tables + b.entries.Load()
}

// join makes c count against b, or against nothing if that is nil. It returns the size of c's tables.
func (c *Cache) join(b *Budget) int64 {
	var total *atomic.Int64
	if b != nil {
		total = &b.entries
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range c.classes {
		c.classes[i].small.countIn(total)
		c.classes[i].main.countIn(total)
	}
	c.budget.Store(b)
	return c.tableBytes()
}

// fitBudget must follow whatever adds entries to c, once c.mu is released.
func (c *Cache) fitBudget(now time.Duration) {
	b := c.budget.Load()
	if b == nil || !b.exceeded() {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.trim(now)
}

func (b *Budget) exceeded() bool { return b.entries.Load() > b.room.Load() }

// trim needs b.mu.
func (b *Budget) trim(now time.Duration) {
	step := b.room.Load()/shedSteps + 1
	for b.exceeded() {
		next := b.nextToShed()
		if next.cache == nil {
			return
		}
		next.cache.shed(next.class, next.queue, step, now)
	}
}

// victim is a queue to evict from.
type victim struct {
	cache  *Cache
	class  *fifos
	queue  *queue
	weight int64
}

// nextToShed returns no victim if a flush, or a cache's own bound, has just made room.
func (b *Budget) nextToShed() victim {
	var small, main victim
	var allSmall, allMain int64
	for _, c := range b.caches {
		for i := range c.classes {
			f := &c.classes[i]
			weight := f.small.weight.Load()
			allSmall += weight
			if weight > small.weight {
				small = victim{c, f, &f.small, weight}
			}
			weight = f.main.weight.Load()
			allMain += weight
			if weight > main.weight {
				main = victim{c, f, &f.main, weight}
			}
		}
	}
	switch room := b.room.Load(); {
	case allSmall+allMain <= room:
		return victim{}
	case allSmall > room/10:
		return small
	}
	return main
}
