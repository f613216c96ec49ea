package resolver

import (
	"net/netip"
	"sync"
	"sync/atomic"
)

// crowd counts what is in flight over all forwards. Without it, each zone would
// add to the memory that one flood can hold.
type crowd struct {
	flights, waiters atomic.Int64
	// limit is [Budget.Flights].
	limit atomic.Int64

	mu      sync.Mutex
	waiting map[netip.Addr]int
}

func (c *crowd) add(client netip.Addr, n int) {
	c.waiters.Add(int64(n))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting[client] += n; c.waiting[client] == 0 {
		delete(c.waiting, client)
	}
}

// dense reports whether all flights together would fill three quarters of a
// forward with the given limit, or of a default one if that is larger.
func (c *crowd) dense(limit int) bool {
	room := int64(max(limit, defaultMaxConcurrent))
	if memory := c.limit.Load(); memory > 0 {
		room = min(room, memory)
	}
	return c.flights.Load() >= room*3/4
}

// limitReached is [forward.limitReached] for the room that memory leaves all forwards together.
func (c *crowd) limitReached(client netip.Addr, newFlight bool) bound {
	limit := c.limit.Load()
	flights := c.flights.Load()
	waiters := c.waiters.Load()
	switch {
	case limit == 0, flights < limit*3/4 && waiters < limit*waitersPerFlight*3/4:
		return hasRoom
	case newFlight && flights >= limit, waiters >= limit*waitersPerFlight:
		return zoneFull
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if int64(c.waiting[client]) >= max(limit/16, minClientShare) {
		return clientFull
	}
	return hasRoom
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
