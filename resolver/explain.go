package resolver

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/cache"
	"github.com/keeldns/keeldns/resolver/internal/rewrite"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Question is what [Resolver.Explain] is asked, in class IN.
type Question struct {
	Name string
	Type uint16
	// Addr is where the query arrives. If it is not valid, that is the first address
	// with the longest zone that holds Name.
	Addr netip.AddrPort
	TCP  bool
}

// Explanation is the way of one question through the resolver.
type Explanation struct {
	// Name is the question's, as [Lookup] has it.
	Name string
	Addr netip.AddrPort
	// Zone is empty if none holds the name.
	Zone string
	// Rewritten is the name that is looked up instead, if there is one.
	Rewritten string
	// Source is what answers a miss: "forward", "hosts", "template" or "whoami". It
	// is empty if nothing does.
	Source string
	// Cacheable is whether the name is one for the cache, and Cached, which may be
	// nil, what that held beforehand.
	Cacheable bool
	Cached    *CachedReply
	// Events are those of the races, for the source "forward".
	Events []health.Event
	Start  time.Time
	Took   time.Duration
	// Reply is the source's, with any rewrite undone. It is never nil.
	Reply *dns.Msg
	// DNS64 means that Reply is from before DNS64, which some clients would get.
	DNS64 bool
}

// CachedReply is an entry of a cache.
type CachedReply struct {
	Reply *dns.Msg
	// After Expires it is stale, and may be served until StaleUntil.
	Expires, StaleUntil time.Time
}

// Explain tells how a question is answered. It asks upstream whatever the cache
// holds, and leaves the cache as it was. A name that local data answers is looked
// up as a client's would be. It returns within [health.Deadline] for each forward.
func (r *Resolver) Explain(q Question) (Explanation, error) {
	name, err := wire.ParseZone(q.Name)
	if err != nil {
		return Explanation{}, err
	}
	x := Explanation{Name: name.String(), Start: time.Now()}
	var rt *route
	if x.Addr, rt, err = r.locate(name, q.Addr); err != nil {
		return Explanation{}, err
	}
	if rt == nil {
		x.Reply = &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeRefused}}
		return x, nil
	}
	b, asked := rt.block, wire.NewKey(name, q.Type, dns.ClassINET)
	x.Zone = rt.name
	to, edits, err := rewrite.Query(b.rewrites, []byte(name))
	if err != nil {
		return Explanation{}, fmt.Errorf("a rewrite fails, so clients get SERVFAIL: %w", err)
	} else if to != "" {
		name, x.Rewritten = to, to.String()
	}
	key := asked.With(name, q.Type)
	if store := b.cacheFor([]byte(name)); store != nil {
		x.Cacheable, x.Cached = true, r.peek(store, key, edits)
	}

	from, local := b.local.Load().source(key)
	switch f := b.forwardFor([]byte(name)); {
	case local:
		x.Source = originNames[from]
		x.Reply, err = r.askSelf(x.Addr, asked)
	case f != nil:
		result, events := f.trace(key, q.TCP)
		x.Source, x.Events = originNames[fromUpstream], events
		x.DNS64 = b.config.DNS64 != nil && q.Type == dns.TypeAAAA
		if x.Reply, err = result.Answer.Msg(); err == nil {
			rewrite.Reply(x.Reply, edits)
		}
	case b.config.Whoami:
		x.Source = originNames[fromWhoami]
		x.Reply, err = r.askSelf(x.Addr, asked)
	default:
		x.Reply = &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeServerFailure}}
	}
	x.Took = time.Since(x.Start)
	return x, err
}

// locate returns the address that a question is for, and its route there, if any.
func (r *Resolver) locate(name wire.Zone, addr netip.AddrPort) (netip.AddrPort, *route, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if addr.IsValid() {
		e := r.endpoints[listenAddr(addr)]
		if e == nil && r.listensOn(unmap(addr)) {
			e = r.endpoints[netip.AddrPortFrom(netip.IPv6Unspecified(), addr.Port())]
		}
		if e == nil {
			return addr, nil, fmt.Errorf("no zone is served on %v", addr)
		}
		return e.addr, e.route([]byte(name)), nil
	}
	var best *route
	for _, b := range r.blocks {
		for _, configured := range b.config.Routes {
			e := r.endpoints[listenAddr(configured.Addr)]
			if rt := e.route([]byte(name)); rt != nil && (best == nil || len(rt.zone) > len(best.zone)) {
				addr, best = e.addr, rt
			}
		}
	}
	return addr, best, nil
}

func (r *Resolver) peek(store *cache.Cache, key wire.Key, edits []rewrite.Edit) *CachedReply {
	held, ok := store.Peek([]byte(key), r.now())
	if !ok {
		return nil
	}
	reply, err := unpack(cache.Hit{Answer: held.Answer, TTL: held.TTL})
	if err != nil {
		reply = &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: held.Answer.Rcode()}}
	}
	rewrite.Reply(reply, edits)
	return &CachedReply{Reply: reply, Expires: r.epoch.Add(held.Expires), StaleUntil: r.epoch.Add(max(held.StaleUntil, held.Expires))}
}

func (r *Resolver) askSelf(addr netip.AddrPort, key wire.Key) (*dns.Msg, error) {
	packet, err := r.Exchange(addr, key.Request(true))
	if err != nil {
		return nil, err
	}
	reply := new(dns.Msg)
	return reply, reply.Unpack(packet)
}
