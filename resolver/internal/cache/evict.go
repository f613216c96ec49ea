package cache

import (
	"hash/maphash"
	"time"
)

const (
	// BytesPerEntry times a class's capacity is its bound in bytes, overhead
	// included. A small class still gets MinBytes.
	BytesPerEntry = 384
	// MinBytes leaves room for a few of the largest answers.
	MinBytes = 1 << 20

	// Each byte of an entry beyond largeEntry counts largeWeight times against that
	// bound. Large answers come with connections and unsent replies, and a cache
	// full of them must leave room for those.
	largeEntry  = 4096
	largeWeight = 4

	maxUses = 3
)

// fifos is the eviction order of one class, after S3-FIFO (Yang et al., SOSP
// 2023). New entries pass through a small queue, and only those used while there
// reach the main one, so names that are asked for once never displace hot ones.
type fifos struct {
	small, main          queue
	maxEntries, maxBytes int
	// ghosts holds fingerprints of keys lately dropped from the small queue. One
	// that comes back was not junk, and goes straight to the main queue.
	ghosts    []uint32
	evictions uint64
}

func (f *fifos) init(capacity int) {
	f.maxEntries, f.maxBytes = capacity, max(capacity*BytesPerEntry, MinBytes)
	f.ghosts = make([]uint32, min(max(capacity, 1), maxBuckets))
}

func (f *fifos) queueOf(e *entry) *queue {
	if e.inMain {
		return &f.main
	}
	return &f.small
}

func (f *fifos) ghost(fingerprint uint32) *uint32 {
	return &f.ghosts[fingerprint%uint32(len(f.ghosts))]
}

func (f *fifos) remembers(fingerprint uint32) bool { return *f.ghost(fingerprint) == fingerprint }

func (c *Cache) fingerprint(e *entry) uint32 {
	return uint32(maphash.Bytes(c.seed, e.question())) + uint32(e.keyBits)
}

// evict brings f back within its bounds.
func (c *Cache) evict(f *fifos, now time.Duration) {
	// Readers keep marking entries as used, so second chances must be counted.
	chances := (f.small.entries + f.main.entries) * maxUses
	for f.small.entries+f.main.entries > f.maxEntries || f.small.weight+f.main.weight > f.maxBytes {
		from := &f.main
		if f.main.entries == 0 || f.small.entries > max(f.maxEntries/10, 1) || f.small.weight > f.maxBytes/10 {
			from = &f.small
		}
		e := from.oldest
		if uses := e.uses.Load(); uses > 0 && chances > 0 && e.usable(now) {
			chances--
			e.uses.Store(uses - 1)
			from.unlink(e)
			e.inMain = true
			f.main.push(e)
			continue
		}
		if from == &f.small {
			fingerprint := c.fingerprint(e)
			*f.ghost(fingerprint) = fingerprint
		}
		f.evictions++
		c.remove(e)
	}
}

type queue struct {
	oldest, newest         *entry
	entries, bytes, weight int
}

func (e *entry) weight() int { return e.size() + (largeWeight-1)*max(e.size()-largeEntry, 0) }

func (q *queue) push(e *entry) {
	e.older, e.newer = q.newest, nil
	if q.newest == nil {
		q.oldest = e
	} else {
		q.newest.newer = e
	}
	q.newest = e
	q.entries++
	q.bytes += e.size()
	q.weight += e.weight()
}

func (q *queue) unlink(e *entry) {
	if e.older == nil {
		q.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		q.newest = e.older
	} else {
		e.newer.older = e.older
	}
	e.older, e.newer = nil, nil
	q.entries--
	q.bytes -= e.size()
	q.weight -= e.weight()
}
