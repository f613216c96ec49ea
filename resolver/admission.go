package resolver

import (
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keeldns/keeldns/health"
)

const (
	// waitersPerFlight times a limit on flights bounds the clients waiting.
	waitersPerFlight = 4
	// hungAfter is the age from which a flight gives way to another client's. If younger ones
	// did, a rush of slow names would see each of them given up before its answer.
	hungAfter = 500 * time.Millisecond
	// ownHungAfter is that for its own client's, which bounds the work that one flood can cause.
	ownHungAfter = time.Second
	// candidates is how many of a queue's oldest flights are considered for giving up.
	candidates = 64
)

// admission bounds what is in flight, for each forward and over all of them. When there is
// no room it gives up the flight that is least likely to be missed, and refuses the new one
// only if there is none: what fills a resolver is the lookups that hang.
type admission struct {
	// limit is [Budget.Flights], and 0 if memory sets none.
	limit atomic.Int64

	mu  sync.Mutex
	all occupancy
	// queues are those that have a flight.
	queues map[*queue]struct{}
	// waiting is how many queries each client has waiting.
	waiting map[netip.Addr]int
}

type occupancy struct{ flights, waiters int }

// shortage is what there is no room for.
type shortage struct{ flights, waiters bool }

func (o occupancy) shortage(limit int, newFlight bool) shortage {
	return shortage{flights: newFlight && o.flights >= limit, waiters: o.waiters >= limit*waitersPerFlight}
}

func (s shortage) exists() bool { return s.flights || s.waiters }

// share is how much o holds of what is short.
func (s shortage) share(o occupancy) int {
	if s.waiters {
		return o.waiters
	}
	return o.flights
}

// queue is one forward's flights for the cluster's names, or for the rest, oldest first.
type queue struct {
	occupancy
	forward        *forward
	cluster        bool
	oldest, newest *flight
}

func (f *forward) queueFor(class health.Class) *queue {
	if class == health.Cluster {
		return &f.cluster
	}
	return &f.others
}

func (f *forward) occupancy() occupancy {
	return occupancy{flights: f.cluster.flights + f.others.flights, waiters: f.cluster.waiters + f.others.waiters}
}

// overallLimit keeps each zone from adding to the memory that one flood can hold.
func (a *admission) overallLimit(f *forward) int {
	limit := 2 * max(f.limit, defaultMaxConcurrent)
	if memory := int(a.limit.Load()); memory > 0 {
		return min(limit, memory)
	}
	return limit
}

// hasRoom reports whether another flight would leave a share of 1/spare of the room free.
// Like all that follows, it needs a.mu.
func (a *admission) hasRoom(f *forward, spare int) bool {
	left := func(limit int) int { return limit - limit/spare }
	return !f.occupancy().shortage(left(f.limit), true).exists() && !a.all.shortage(left(a.overallLimit(f)), true).exists()
}

// bound names the limit that a query has run into.
type bound uint8

const (
	zoneFull bound = iota
	clientFull
	hasRoom
)

// makeRoom reports whether req may wait in q, on the flight joined or else on a new one.
func (a *admission) makeRoom(req *request, q *queue, joined *flight) bool {
	for {
		short, from := a.fullest(q.forward, joined == nil)
		if from == nil {
			return true
		}
		victim := a.leastMissed(from, short, joined)
		reason, yields := a.yields(victim, req, q, short)
		if !yields {
			req.counts.overloaded[reason].Add(1)
			return false
		}
		for _, w := range victim.waiters {
			w.counts.overloaded[reason].Add(1)
		}
		a.release(victim)
		victim.ticket.Abandon()
	}
}

// fullest returns the queue that holds the most of what f is short of, or nil if there is room.
func (a *admission) fullest(f *forward, newFlight bool) (shortage, *queue) {
	short := f.occupancy().shortage(f.limit, newFlight)
	if short.exists() && short.share(f.cluster.occupancy) > short.share(f.others.occupancy) {
		return short, &f.cluster
	} else if short.exists() {
		return short, &f.others
	}
	short = a.all.shortage(a.overallLimit(f), newFlight)
	if !short.exists() {
		return short, nil
	}
	var fullest *queue
	for q := range a.queues {
		if fullest == nil || short.share(q.occupancy) > short.share(fullest.occupancy) {
			fullest = q
		}
	}
	return short, fullest
}

// leastMissed chooses among the oldest flights: one that nobody waits for, or else that of
// the client with the most. It may return nil.
func (a *admission) leastMissed(q *queue, short shortage, except *flight) *flight {
	var victim *flight
	most := 0
	for fl, left := q.oldest, candidates; fl != nil && left > 0; fl, left = fl.newer, left-1 {
		switch {
		case fl == except:
		case len(fl.waiters) == 0 && !short.waiters:
			return fl
		case a.weight(fl) > most:
			victim = fl
			most = a.weight(fl)
		}
	}
	return victim
}

// weight is how many waiting queries stand behind a flight: its own, and its client's others.
func (a *admission) weight(fl *flight) int {
	if len(fl.waiters) == 0 {
		return 0
	}
	return max(a.waiting[fl.client], len(fl.waiters))
}

// yields decides between a flight and a newcomer to q, and says which bound the loser has met.
func (a *admission) yields(victim *flight, req *request, q *queue, short shortage) (bound, bool) {
	client := req.client.Addr.Addr()
	own := a.waiting[client]
	switch {
	case victim == nil:
	case a.weight(victim) > 2*own+1:
		return clientFull, true
	case len(victim.waiters) == 0, req.start-victim.start >= ownHungAfter:
		return zoneFull, true
	case victim.client != client && req.start-victim.start >= hungAfter:
		return zoneFull, true
	case q.cluster && !victim.queue.cluster:
		return zoneFull, true
	case q.forward != victim.queue.forward && !victim.queue.cluster && short.share(victim.queue.occupancy) > 2*short.share(q.occupancy)+1:
		return zoneFull, true
	}
	if own >= max(q.forward.limit/16, minClientShare) {
		return clientFull, false
	}
	return zoneFull, false
}

// minClientShare is how many queries a client may have waiting and not be blamed for a shortage.
const minClientShare = 16

// admit adds a flight that has no waiters yet.
func (a *admission) admit(fl *flight, q *queue) {
	if q.newest == nil {
		q.oldest = fl
		a.queues[q] = struct{}{}
	} else {
		q.newest.newer = fl
	}
	fl.older = q.newest
	fl.queue = q
	q.newest = fl
	q.flights++
	a.all.flights++
}

// release stops counting a flight and its waiters, and lets no more join it.
func (a *admission) release(fl *flight) {
	q := fl.queue
	if q == nil {
		return
	}
	q.forward.unlist(fl)
	for _, w := range fl.waiters {
		a.count(q, w, -1)
	}
	if fl.older == nil {
		q.oldest = fl.newer
	} else {
		fl.older.newer = fl.newer
	}
	if fl.newer == nil {
		q.newest = fl.older
	} else {
		fl.newer.older = fl.older
	}
	fl.queue = nil
	q.flights--
	a.all.flights--
	if q.flights == 0 {
		delete(a.queues, q)
	}
}

// count adds n to the tallies that a waiter in q is part of.
func (a *admission) count(q *queue, w *request, n int) {
	q.waiters += n
	a.all.waiters += n
	client := w.client.Addr.Addr()
	if left := a.waiting[client] + n; left > 0 {
		a.waiting[client] = left
	} else {
		delete(a.waiting, client)
	}
}
