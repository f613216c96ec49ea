package cache

import (
	"math/bits"
	"unsafe"
)

// BytesPerSlot is the most that the tables take for each of [Policy.MaxSlots].
const BytesPerSlot = 2*bucketSize + 2*ghostSize

const (
	bucketSize = int64(unsafe.Sizeof(uintptr(0)))
	ghostSize  = int64(unsafe.Sizeof(uint32(0)))
)

// slots is the number of entries that a table is sized for.
func slots(capacity int64, maxSlots int) int {
	if maxSlots > 0 {
		capacity = min(capacity, int64(maxSlots))
	}
	return int(min(capacity, maxBuckets-1))
}

// buckets is a power of two.
func (p *Policy) buckets() int {
	capacity := int64(p.Classes[Success].Capacity) + int64(p.Classes[Denial].Capacity)
	return 1 << bits.Len(uint(slots(capacity, p.MaxSlots)))
}

func ghostSlots(capacity, maxSlots int) int { return max(slots(int64(capacity), maxSlots), 1) }

// tableBytes is what c takes while it is empty. It needs c.mu.
func (c *Cache) tableBytes() int64 {
	ghosts := len(c.classes[Success].ghosts) + len(c.classes[Denial].ghosts)
	return int64(len(c.buckets))*bucketSize + int64(ghosts)*ghostSize
}
