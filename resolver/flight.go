package resolver

import (
	"cmp"
	"log/slog"
	"math"
	"net/netip"
	"sync"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/cache"
	"github.com/keeldns/keeldns/resolver/internal/race"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

const (
	// waitersPerFlight times the limit on flights bounds the clients waiting.
	waitersPerFlight = 4
	// minClientShare is how many queries any client may have waiting.
	minClientShare = 16
)

// forward is a [Forward] and its questions in flight.
type forward struct {
	from      wire.Zone
	except    []wire.Zone
	poolKey   poolKey
	pool      *race.Pool
	preferUDP bool
	limit     int

	mu       sync.Mutex
	flights  map[wire.Key]*flight
	waiters  int
	byClient map[netip.Addr]int
}

func newForward(f Forward, z *zoneParser) *forward {
	return &forward{
		from:      z.one(f.From),
		except:    z.all(f.Except),
		poolKey:   poolKey{upstreams: f.Upstreams, forceTCP: f.ForceTCP},
		preferUDP: f.PreferUDP,
		limit:     min(cmp.Or(max(f.MaxConcurrent, 0), defaultMaxConcurrent), math.MaxInt32),
		flights:   make(map[wire.Key]*flight),
		byClient:  make(map[netip.Addr]int),
	}
}

// flight is one question on its way upstream, for however many clients.
type flight struct {
	waiters []*request
	// stalled means that the waiters have had a stale answer, as will newcomers.
	stalled bool
}

// miss makes the client wait for upstream, unless it can or must be answered now.
// stale is what the cache has for when upstream fails.
func (req *request) miss(out []byte, stale cache.Hit) []byte {
	f, key := req.route.block.forwardFor(req.Name()), wire.Key(req.Key())
	if f == nil || f.pool.CameBack(key) {
		return req.refuse(out, dns.RcodeServerFailure)
	}

	f.mu.Lock()
	fl := f.flights[key]
	stalled := fl != nil && fl.stalled && stale.Answer != nil
	full := f.full(req.client.Addr.Addr(), fl == nil, &req.endpoint.resolver.crowd)
	if !stalled && full == hasRoom {
		if fl == nil {
			fl = f.launch(req, key)
		}
		waiter := *req
		waiter.client.Path.Expect()
		waiter.endpoint.waiting.Add(1)
		fl.waiters = append(fl.waiters, &waiter)
		if len(fl.waiters) > 1 {
			req.counts.coalesced.Add(1)
		}
		f.waiters++
		f.byClient[req.client.Addr.Addr()]++
		req.endpoint.resolver.crowd.add(req.client.Addr.Addr(), 1)
		f.mu.Unlock()
		return nil
	}
	f.mu.Unlock()

	if !stalled {
		req.counts.overloaded[full].Add(1)
	}
	if stale.Answer != nil {
		return req.answer(out, stale, fromCache)
	}
	// Unlike REFUSED, SERVFAIL lets glibc and Go go on to the next search name.
	return req.refuse(out, dns.RcodeServerFailure)
}

// refresh fetches req's answer again, with nobody waiting for it.
func (req *request) refresh() {
	f, key := req.route.block.forwardFor(req.Name()), wire.Key(req.Key())
	if f == nil {
		return
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.flights[key] == nil && 2*len(f.flights) < f.limit && !req.endpoint.resolver.crowd.dense(f.limit) { // the rest is for those who wait
		req.counts.prefetches.Add(1)
		f.launch(req, key)
	}
}

// bound names the limit that a query has run into.
type bound uint8

const (
	zoneFull bound = iota
	clientFull
	hasRoom
)

// full keeps the last quarter of the room for clients that hold little of it.
func (f *forward) full(client netip.Addr, newFlight bool, all *crowd) bound {
	maxWaiters := f.limit * waitersPerFlight
	scarce := len(f.flights) >= f.limit*3/4 || f.waiters >= maxWaiters*3/4 || newFlight && all.blames(client, f.limit)
	switch {
	case newFlight && len(f.flights) >= f.limit, f.waiters >= maxWaiters:
		return zoneFull
	case scarce && f.byClient[client] >= max(f.limit/16, minClientShare):
		return clientFull
	}
	return hasRoom
}

// launch starts the flight for req's question. It needs f.mu.
func (f *forward) launch(req *request, key wire.Key) *flight {
	fl := new(flight)
	f.flights[key] = fl
	r, b := req.endpoint.resolver, req.route.block
	store := b.cacheFor(req.Name())
	manner := race.Manner{TCP: req.client.TCP && !f.preferUDP, Client: req.client.Addr.Addr()}
	// fallback is a good answer from the cache, for want of one from upstream.
	fallback := func() (cache.Hit, bool) {
		if store == nil {
			return cache.Hit{}, false
		}
		hit := store.Lookup([]byte(key), r.now())
		return hit, hit.Answer != nil && hit.Answer.Kind != wire.Failure
	}

	r.crowd.flights.Add(1)
	r.background.Go(func() {
		defer r.crowd.flights.Add(-1)
		result := f.pool.Ask(key, manner, func() {
			if hit, ok := fallback(); ok {
				reply(f.take(key, false), hit, fromCache)
			}
		})
		hit, from := cache.Hit{Answer: result.Answer, TTL: wire.OwnTTLs}, fromUpstream
		if store != nil {
			hit.TTL = store.Store(key, result.Answer, result.Backup, r.now())
		}
		if result.Err != nil {
			if old, ok := fallback(); ok {
				hit, from = old, fromCache
			}
			if b.config.Errors && r.errorLogs.Allow() {
				r.log.Error("lookup failed", slog.String("name", key.Name()), slog.String("type", dns.Type(key.Type()).String()),
					slog.String("upstreams", f.poolKey.String()), slog.String("error", result.Err.Error()))
			}
		}
		reply(f.take(key, true), hit, from)
	})
	return fl
}

// take removes the waiters from a flight, which has either landed or stalled.
func (f *forward) take(key wire.Key, landed bool) []*request {
	f.mu.Lock()
	defer f.mu.Unlock()
	fl := f.flights[key]
	waiters := fl.waiters
	fl.waiters, fl.stalled = nil, true
	if landed {
		delete(f.flights, key)
	}
	f.waiters -= len(waiters)
	for _, w := range waiters {
		client := w.client.Addr.Addr()
		w.endpoint.resolver.crowd.add(client, -1)
		if f.byClient[client]--; f.byClient[client] == 0 {
			delete(f.byClient, client)
		}
	}
	return waiters
}

func reply(waiters []*request, hit cache.Hit, from origin) {
	for _, w := range waiters {
		w.client.Path.Reply(&w.client, func(out []byte) []byte { return w.answer(out, hit, from) })
		w.endpoint.waiting.Done()
	}
}
