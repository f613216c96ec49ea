package resolver

import (
	"crypto/tls"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/race"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// poolKey separates TCP from UDP, and one source address from another, because a
// server may answer only one of them.
type poolKey struct {
	upstreams string
	forceTCP  bool
	source    netip.Addr
}

func (k poolKey) String() string {
	name := k.upstreams
	if k.forceTCP {
		name += " force_tcp"
	}
	if k.source.IsValid() {
		name += " from " + k.source.String()
	}
	return name
}

type pool struct {
	*race.Pool
	key poolKey
	// supply is nil until upstreams have been supplied.
	supply *supply
	// closing runs while no forward uses the pool, for its last flights to land.
	closing *time.Timer
}

// supply is what SetUpstreams was last told.
type supply struct {
	service   string
	upstreams []health.Upstream
	ordered   bool
	tls       map[netip.AddrPort]*tls.Config
	// own holds those of them that have been reported as being our own address.
	own []netip.AddrPort
}

// SetUpstreams supplies the servers of every [Forward] that names them. It takes
// effect at once, also for queries in flight, and may come before the Apply that
// needs it; an Apply forgets the names that it does not use.
//
// Ordered servers may disagree, so a later one's answer counts only when the
// earlier ones have none. Otherwise they are equal replicas.
//
// An address on which the resolver itself listens is skipped. If all are, the
// servers in use stay.
func (r *Resolver) SetUpstreams(name string, upstreams []health.Upstream, ordered bool) {
	r.SetTLSUpstreams(name, upstreams, ordered, nil)
}

// SetTLSUpstreams is [Resolver.SetUpstreams] with settings for the upstreams that
// are marked TLS, which must not be changed afterwards. Without a server name, a
// certificate must name the upstream's address; without settings, it must also
// come from one of the system's authorities.
func (r *Resolver) SetTLSUpstreams(name string, upstreams []health.Upstream, ordered bool, configs map[netip.AddrPort]*tls.Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.supplyFor(name)
	s.upstreams = slices.Clone(upstreams)
	s.ordered = ordered
	s.tls = make(map[netip.AddrPort]*tls.Config)
	for addr, config := range configs {
		s.tls[unmap(addr)] = config
	}
	for key, p := range r.pools {
		if key.upstreams == name {
			r.fill(p, name)
		}
	}
}

// SetService says that the servers supplied under name are the backends of service,
// which may be any text. A reload keeps the answers of a [Forward] whose service stays
// the same, even while that has no backend.
func (r *Resolver) SetService(name, service string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.supplyFor(name).service = service
}

func (r *Resolver) supplyFor(name string) *supply {
	if r.supplied[name] == nil {
		r.supplied[name] = new(supply)
	}
	return r.supplied[name]
}

func (r *Resolver) fill(p *pool, name string) {
	s := r.supplied[name]
	if s == nil {
		return
	}
	p.supply = s
	var usable []health.Upstream
	var own []netip.AddrPort
	for _, u := range s.upstreams {
		u.Addr = unmap(u.Addr)
		if !r.listensOn(u.Addr) {
			usable = append(usable, u)
			continue
		}
		if own = append(own, u.Addr); !slices.Contains(s.own, u.Addr) {
			r.log.Warn("not forwarding to our own address", slog.String("upstreams", name), slog.String("to", u.Addr.String()))
		}
	}
	s.own = own
	if len(usable) == 0 && len(own) > 0 {
		for _, current := range p.Statuses() {
			if !r.listensOn(current.Addr) {
				usable = append(usable, current.Upstream)
			}
		}
	}
	p.SetTLS(s.tls)
	p.Update(usable, s.ordered)
}

func unmap(a netip.AddrPort) netip.AddrPort { return netip.AddrPortFrom(a.Addr().Unmap(), a.Port()) }

// listensOn reports whether a packet sent to addr would reach one of our sockets.
func (r *Resolver) listensOn(addr netip.AddrPort) bool {
	ip := addr.Addr()
	switch ip { // the kernel takes these to mean loopback
	case netip.IPv4Unspecified():
		ip = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case netip.IPv6Unspecified():
		ip = netip.IPv6Loopback()
	}
	if r.endpoints[netip.AddrPortFrom(ip, addr.Port())] != nil {
		return true
	}
	if r.endpoints[netip.AddrPortFrom(netip.IPv6Unspecified(), addr.Port())] == nil {
		return false
	}
	if ip.IsLoopback() || slices.Contains(r.options.LocalIPs, ip) {
		return true
	}
	local, err := net.InterfaceAddrs()
	if err != nil {
		r.log.Warn("cannot tell whether an upstream is this host", slog.String("to", addr.String()), slog.String("error", err.Error()))
	}
	return slices.ContainsFunc(local, func(a net.Addr) bool {
		network, ok := a.(*net.IPNet)
		return ok && network.IP.Equal(ip.AsSlice())
	})
}

// syncPools gives every forward its pool, and lets go of the rest.
func (r *Resolver) syncPools() {
	used, names := make(map[poolKey]bool), make(map[string]bool)
	for _, b := range r.blocks {
		for _, f := range b.forwards {
			key := f.poolKey
			if r.pools[key] == nil {
				r.pools[key] = &pool{key: key, Pool: race.NewPool(race.Options{
					Name: key.String(), ForceTCP: key.forceTCP, Dial: r.dialFrom(key.source), Parse: r.parseReply,
					Logger: r.log, Metrics: r.metrics.race,
				})}
			}
			if f.pool == nil { // an inherited forward is in use, and has this pool already
				f.pool = r.pools[key].Pool
			}
			used[key], names[key.upstreams] = true, true
		}
	}
	for key, p := range r.pools {
		if used[key] {
			r.keep(p)
			r.fill(p, key.upstreams)
		} else if p.closing == nil {
			r.closeLater(key, p)
		}
	}
	for name := range r.supplied {
		if !names[name] {
			delete(r.supplied, name)
		}
	}
}

func (r *Resolver) dialFrom(source netip.Addr) race.Dial {
	if !source.IsValid() {
		return r.dial
	}
	return func(addr netip.AddrPort, stray func()) race.Transport {
		return r.newClient(addr, stray).From(source)
	}
}

func (r *Resolver) closeLater(key poolKey, p *pool) {
	r.background.Add(1)
	var timer *time.Timer
	timer = time.AfterFunc(health.Deadline+time.Second, func() {
		defer r.background.Done()
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.pools[key] == p && p.closing == timer {
			delete(r.pools, key)
			p.Close()
		}
	})
	p.closing = timer
}

// keep undoes closeLater.
func (r *Resolver) keep(p *pool) {
	if p.closing != nil && p.closing.Stop() {
		r.background.Done()
	}
	p.closing = nil
}

// checkLoops has each pool test the zones that blocks with Loop send to it.
func (r *Resolver) checkLoops() {
	zones := make(map[poolKey][]wire.Zone)
	for _, e := range r.endpoints {
		for _, rt := range *e.routes.Load() {
			for _, f := range rt.block.forwards {
				zone := rt.zone
				if wire.Within(f.from, zone) {
					zone = f.from
				}
				if rt.block.config.Loop && rt.block.forwardFor([]byte(zone)) == f {
					zones[f.poolKey] = append(zones[f.poolKey], zone)
				}
			}
		}
	}
	for key, p := range r.pools {
		slices.Sort(zones[key])
		p.CheckLoops(slices.Compact(zones[key]))
	}
}
