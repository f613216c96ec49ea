package resolver

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/cache"
	"github.com/keeldns/keeldns/resolver/internal/listen"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// leaseName, in class CH, is how keeldns asks whether a listener is alive. It gets
// NOERROR on every address, and is neither counted nor logged.
const leaseName = "\x05lease\x07keeldns\x07invalid\x00"

// endpoint is one address that we listen on.
type endpoint struct {
	resolver *Resolver
	addr     netip.AddrPort
	listener *listen.Listener // nil on standby
	routes   atomic.Pointer[[]*route]
	// unrouted counts the queries that are for none of the zones.
	unrouted stats
	// waiting counts the clients that are owed a reply.
	waiting sync.WaitGroup
}

// setRoutes switches to a new table. Zones that stay keep their counters.
func (e *endpoint) setRoutes(routes []*route) {
	kept := make(map[wire.Zone]*stats)
	if old := e.routes.Load(); old != nil {
		for _, rt := range *old {
			kept[rt.zone] = rt.stats
		}
	}
	for _, rt := range routes {
		if rt.stats = kept[rt.zone]; rt.stats == nil {
			rt.stats = new(stats)
		}
	}
	e.routes.Store(&routes)
}

func (e *endpoint) route(name []byte) *route {
	for _, rt := range *e.routes.Load() {
		if wire.Within(name, rt.zone) {
			return rt
		}
	}
	return nil
}

// request is a query and what is needed to answer it. It lives on the stack unless
// the query has to wait.
type request struct {
	wire.Query
	client   listen.Client
	endpoint *endpoint
	route    *route
	counts   *shard
	start    time.Duration
	size     int
}

// handle is the [listen.Handler].
func (e *endpoint) handle(out, packet []byte, c *listen.Client) []byte {
	req := request{client: *c, endpoint: e, start: e.resolver.now(), size: len(packet)}
	if verdict := req.Parse(packet); verdict != wire.Resolve {
		e.resolver.metrics.rejected[verdict].Inc()
		if verdict == wire.Drop {
			return nil
		}
		return req.Reject(out, verdict.Rcode())
	}
	if req.Class == dns.ClassCHAOS && string(req.Name()) == leaseName {
		return req.Reject(out, dns.RcodeSuccess)
	}
	if req.route = e.route(req.Name()); req.route == nil {
		req.counts = &e.unrouted[c.Worker]
		return req.refuse(out, dns.RcodeRefused)
	}
	req.counts = &req.route.stats[c.Worker]

	var hit cache.Hit
	if store := req.route.block.cacheFor(req.Name()); store != nil {
		hit = store.Lookup(req.Key(), req.start)
		if hit.Answer != nil && !hit.Verify {
			req.counts.hits[hit.Class].Add(1)
			if hit.Refresh {
				req.refresh()
			}
			return req.answer(out, hit, fromCache)
		}
		req.counts.misses.Add(1)
	}
	return req.miss(out, hit)
}

func (s *state) cacheFor(name []byte) *cache.Cache {
	if len(s.cacheZones) > 0 && !wire.WithinAny(name, s.cacheZones) {
		return nil
	}
	return s.cache
}

func (s *state) forwardFor(name []byte) *forward {
	for _, f := range s.forwards {
		if wire.Within(name, f.from) && !wire.WithinAny(name, f.except) {
			return f
		}
	}
	return nil
}

// answer appends the reply that carries hit.Answer, and accounts for it.
func (req *request) answer(out []byte, hit cache.Hit, from origin) []byte {
	limit, style := req.UDPLimit(), wire.Style{TTL: hit.TTL}
	if req.client.TCP {
		if hit.Answer.Kind == wire.Partial {
			return req.refuse(out, dns.RcodeServerFailure) // it has no way to get the rest
		}
		limit = dns.MaxMsgSize
	}
	if hit.Stale {
		style.Options = wire.EDEStale
		req.counts.stale.Add(1)
	}
	if req.route.block.config.LoadBalance {
		style.Rotate = uint16(rand.Uint32())
	}
	out = hit.Answer.Render(out, &req.Query, limit, style)
	req.account(len(out), hit.Answer.Rcode(), from)
	return out
}

// refuse appends a reply that has only a response code, and accounts for it.
func (req *request) refuse(out []byte, rcode int) []byte {
	out = req.Reject(out, rcode)
	req.account(len(out), rcode, fromServer)
	return out
}

// deliver answers a request that has been waiting. It does not block, but it may
// start another lookup, so the caller must hold no lock.
func (req *request) deliver(hit cache.Hit, from origin) {
	defer req.endpoint.waiting.Done()
	req.client.Path.Reply(&req.client, func(out []byte) []byte { return req.answer(out, hit, from) })
}

// failed logs, if the block says so, that a lookup got no answer.
func (b *block) failed(key wire.Key, upstreams string, err error) {
	if b.config.Errors && b.resolver.errorLogs.Allow() {
		b.resolver.log.Error("lookup failed", slog.String("name", key.Name()), slog.String("type", dns.Type(key.Type()).String()),
			slog.String("upstreams", upstreams), slog.String("error", err.Error()))
	}
}

func (req *request) account(size, rcode int, from origin) {
	took := req.endpoint.resolver.now() - req.start
	req.counts.record(req, size, rcode, from, took)
	if req.route != nil && wire.WithinAny(req.Name(), req.route.block.log) {
		req.endpoint.resolver.log.LogAttrs(context.Background(), slog.LevelInfo, "query",
			slog.String("client", req.client.Addr.String()), slog.String("proto", protocols[index(req.client.TCP)]),
			slog.String("name", wire.Key(req.Key()).Name()), slog.String("type", dns.Type(req.Type).String()),
			slog.String("rcode", wire.RcodeName(rcode)), slog.Int("size", size),
			slog.Bool("cached", from == fromCache), slog.Float64("seconds", took.Seconds()))
	}
}
