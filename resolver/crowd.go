package resolver

import (
	"net/netip"
	"sync"
	"sync/atomic"
)

// crowd counts what is in flight over all forwards. Without it, each zone would
// add to the memory that one flood can hold.
type crowd struct {
	flights atomic.Int64

	mu      sync.Mutex
	waiting map[netip.Addr]int
}

func (c *crowd) add(client netip.Addr, n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[client] += n; c.waiting[client] == 0 {
		delete(c.waiting, client)
	}
}

// dense reports whether all flights together would fill three quarters of a
// forward with the given limit, or of a default one if that is larger.
func (c *crowd) dense(limit int) bool {
	return c.flights.Load() >= int64(max(limit, defaultMaxConcurrent))*3/4
}

// blames reports whether the crowd is dense, and much of it is the client's.
func (c *crowd) blames(client netip.Addr, limit int) bool {
	if !c.dense(limit) {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting[client] >= max(limit, defaultMaxConcurrent)/4
}
