package resolver

import (
	"net/netip"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/burst"
	"github.com/keeldns/keeldns/resolver/internal/cache"
	"github.com/keeldns/keeldns/resolver/internal/race"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// flight is one question on its way upstream, for however many clients. It is the
// [race.Asker] of its races: one, unless a forward passes the question on.
type flight struct {
	key   wire.Key
	block *block
	store *cache.Cache // nil if the name is not cached
	// home is the forward that lists it, and asking the one whose turn it is.
	home, asking *forward
	client       netip.Addr
	tcp          bool
	start        time.Duration
	// backup is set once the question has rested on a backup's word.
	backup bool

	// These are guarded by home.mu.
	waiters []*request
	first   [1]*request // most flights need no more
	// stalled means that the waiters have had a stale answer, as will newcomers.
	stalled bool
	// flushed means that its answer may be from before a flush, so is not to be kept.
	flushed bool
}

// spareRequests holds *request, for the copies that wait, and spareFlights *flight.
var spareRequests, spareFlights sync.Pool

// miss makes the client wait for upstream, unless it can or must be answered now.
// stale is what the cache has for when upstream fails.
func (req *request) miss(out []byte, stale cache.Hit) []byte {
	f, key := req.route.block.forwardFor(req.Name()), wire.Key(req.Key())
	if f == nil || f.pool.CameBack(key) {
		return req.answerCode(out, dns.RcodeServerFailure)
	}
	launch, waiting := f.board(req, key, stale.Answer != nil)
	if launch != nil {
		launch.ask(f, req.client.Burst)
	}
	switch {
	case waiting:
		return nil
	case stale.Answer != nil:
		return req.answer(out, stale, fromCache)
	}
	// Unlike REFUSED, SERVFAIL lets glibc and Go go on to the next search name.
	return req.answerCode(out, dns.RcodeServerFailure)
}

// board puts a copy of req on the flight for key, unless there is no room or it is
// better off with its stale answer. If that flight is new, the caller must launch it.
func (f *forward) board(req *request, key wire.Key, hasStale bool) (launch *flight, waiting bool) {
	crowd, client := &req.endpoint.resolver.crowd, req.client.Addr.Addr()
	f.mu.Lock()
	defer f.mu.Unlock()
	fl := f.flights[key]
	if fl != nil && fl.stalled && hasStale {
		return nil, false
	}
	if limit := f.limitReached(client, fl == nil, crowd); limit != hasRoom {
		req.counts.overloaded[limit].Add(1)
		return nil, false
	}
	if fl == nil {
		fl = f.newFlight(req, key)
		launch = fl
	} else if len(fl.waiters) > 0 {
		req.counts.coalesced.Add(1)
	}
	waiter, _ := spareRequests.Get().(*request)
	if waiter == nil {
		waiter = new(request)
	}
	*waiter = *req
	waiter.client = req.client.Keep()
	waiter.endpoint.waiting.Add(1)
	fl.waiters = append(fl.waiters, waiter)
	f.waiters++
	f.byClient[client]++
	crowd.add(client, 1)
	return launch, true
}

// refresh fetches req's answer again, with nobody waiting for it.
func (req *request) refresh() {
	if f := req.route.block.forwardFor(req.Name()); f != nil {
		if fl := f.refreshFlight(req); fl != nil {
			req.counts.prefetches.Add(1)
			fl.ask(f, req.client.Burst)
		}
	}
}

// refreshFlight returns a new flight for req, unless there is one or room is short.
func (f *forward) refreshFlight(req *request) *flight {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flights[wire.Key(req.Key())] != nil || 2*len(f.flights) >= f.limit || req.endpoint.resolver.crowd.dense(f.limit) {
		return nil // the rest is for those who wait
	}
	return f.newFlight(req, wire.Key(req.Key()))
}

// newFlight needs f.mu.
func (f *forward) newFlight(req *request, key wire.Key) *flight {
	b := req.route.block
	fl, _ := spareFlights.Get().(*flight)
	if fl == nil {
		fl = new(flight)
	}
	*fl = flight{key: key, block: b, store: b.cacheFor(req.Name()), home: f, client: req.client.Addr.Addr(), tcp: req.client.TCP, start: req.start}
	fl.waiters = fl.first[:0]
	f.flights[key] = fl
	b.resolver.crowd.flights.Add(1)
	b.resolver.background.Add(1)
	return fl
}

func (fl *flight) ask(f *forward, b *burst.Burst) {
	manner := f.manner(fl.tcp)
	manner.Client = fl.client
	if c := fl.block.config.Cache; c != nil && c.VerifyStale {
		manner.Patience = c.VerifyTimeout
	}
	if fl.asking != nil {
		manner.Spent = fl.block.resolver.now() - fl.start
	}
	fl.asking = f
	f.pool.Start(fl.key, manner, fl, b)
}

// Stalled gives the waiters a stale answer, if there is one.
func (fl *flight) Stalled() {
	if hit, ok := fl.cachedInstead(); ok {
		reply(fl.take(false), hit, fromCache, nil)
	}
}

// Landed caches the result and answers the waiters, or asks the next forward.
func (fl *flight) Landed(result race.Result, b *burst.Burst) {
	fl.backup = fl.backup || result.Backup
	if next := fl.asking.passTo(fl.key, result); next != nil {
		fl.ask(next, b)
		return
	}
	r := fl.block.resolver
	defer r.background.Done()
	hit, from := cache.Hit{Answer: result.Answer, TTL: wire.OwnTTLs}, fromUpstream
	if fl.store != nil {
		hit.TTL = fl.store.Store(fl.key, result.Answer, fl.backup, r.now())
		fl.block.overrule(fl.key)
	}
	if result.Err != nil {
		if old, ok := fl.cachedInstead(); ok {
			hit, from = old, fromCache
		}
		fl.block.failed(fl.key, fl.asking.poolKey.String(), result.Err)
	}
	r.crowd.flights.Add(-1)
	waiters := fl.take(true)
	if fl.flushed && fl.store != nil { // a later flush finds the answer in the cache
		fl.store.FlushName(fl.key.Owner())
	} else if !fl.backup {
		fl.block.handOn(fl.key, result.Answer)
	}
	if len(waiters) > 1 && fl.store != nil { // upstream has shuffled only once for them all
		held, _ := fl.store.Peek([]byte(fl.key), r.now())
		hit.Rotate = held.Rotate
	}
	reply(waiters, hit, from, b)
	spareFlights.Put(fl)
}

// cachedInstead is a good answer from the cache, for want of one from upstream.
func (fl *flight) cachedInstead() (cache.Hit, bool) {
	if fl.store == nil {
		return cache.Hit{}, false
	}
	hit := fl.store.Lookup([]byte(fl.key), fl.block.resolver.now())
	return hit, hit.Answer != nil && hit.Answer.Kind != wire.Failure
}

// take removes the waiters from a flight, which has either landed or stalled.
func (fl *flight) take(landed bool) []*request {
	f := fl.home
	f.mu.Lock()
	defer f.mu.Unlock()
	waiters := fl.waiters
	fl.waiters, fl.stalled = nil, true
	if landed {
		delete(f.flights, fl.key)
	}
	f.waiters -= len(waiters)
	for _, w := range waiters {
		client := w.client.Addr.Addr()
		fl.block.resolver.crowd.add(client, -1)
		if f.byClient[client]--; f.byClient[client] == 0 {
			delete(f.byClient, client)
		}
	}
	return waiters
}

func reply(waiters []*request, hit cache.Hit, from origin, b *burst.Burst) {
	for _, w := range waiters {
		w.client.Burst = b
		w.deliver(hit, from)
		spareRequests.Put(w)
	}
}
