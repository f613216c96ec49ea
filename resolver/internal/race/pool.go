// Package race asks a set of upstreams, doing over the network what package
// health decides.
//
// A Pool has one goroutine that sends its probes. Each question runs in its
// caller's goroutine. One mutex guards the health state, and is never held
// across a send.
package race

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/exchange"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Transport reaches one upstream. It is an [exchange.Client] outside tests.
type Transport interface {
	Send(exchange.Request) (cancel func())
	Close()
}

// Dial makes the transport for an address, which calls stray for every packet
// that answers nothing.
type Dial func(addr netip.AddrPort, stray func()) Transport

// Options configures a Pool.
type Options struct {
	// Name identifies the pool in logs and metrics.
	Name     string
	ForceTCP bool
	Dial     Dial
	// Logger must not block.
	Logger  *slog.Logger
	Metrics *Metrics
}

// Pool is a set of upstreams and what is known of them.
type Pool struct {
	Options
	counters poolCounters
	ctx      context.Context
	stop     context.CancelFunc
	workers  sync.WaitGroup
	probeNow chan struct{}

	mu      sync.Mutex
	set     *health.Set
	peers   map[netip.AddrPort]*peer
	ordered bool
	// held is the bytes of the large answers that races have and are not done with.
	held int
	// changed is closed, and replaced, whenever a state or tier changes.
	changed chan struct{}
	loop    loopState
}

// A peer outlives its place in the set until the last user lets go of it.
type peer struct {
	Transport
	peerCounters
	addr   netip.AddrPort
	listed bool
	users  int
	// stopLoopCheck is nil until a check has started.
	stopLoopCheck context.CancelFunc
}

// NewPool returns a pool with no upstreams.
func NewPool(o Options) *Pool {
	p := &Pool{
		Options:  o,
		counters: o.Metrics.forPool(o.Name),
		probeNow: make(chan struct{}, 1),
		peers:    make(map[netip.AddrPort]*peer),
		changed:  make(chan struct{}),
		loop:     loopState{tests: make(map[wire.Key]*loopTest)},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.set = health.NewSet(p.report)
	p.workers.Go(p.probeLoop)
	return p
}

// Update replaces the upstreams. Questions in flight follow the change.
func (p *Pool) Update(upstreams []health.Upstream, ordered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, peer := range p.peers {
		peer.listed = false
	}
	for _, u := range upstreams {
		if p.peers[u.Addr] == nil {
			counters := p.Metrics.forPeer(p.Name, u.Addr)
			p.peers[u.Addr] = &peer{Transport: p.Dial(u.Addr, counters.strays.Inc), peerCounters: counters, addr: u.Addr}
		}
		p.peers[u.Addr].listed = true
	}
	p.ordered = ordered
	p.set.Update(upstreams, ordered)
	for _, peer := range p.peers {
		p.syncLoopCheck(peer)
		p.closeIfUnused(peer)
	}
	p.wakeProber()
}

// Statuses lists the upstreams in order of preference.
func (p *Pool) Statuses() []health.Status {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.set.Statuses()
}

// Close fails the questions in flight, and closes every socket. Only Ask may be
// called during or after it.
func (p *Pool) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.workers.Wait()
	for _, peer := range p.peers {
		peer.Close()
		p.Metrics.forgetPeer(p.Name, peer.addr)
	}
	p.Metrics.forgetPool(p.Name)
}

// use keeps a peer open until release. It needs p.mu, as does release.
func (p *Pool) use(addr netip.AddrPort) *peer {
	peer := p.peers[addr]
	peer.users++
	return peer
}

func (p *Pool) release(peer *peer) {
	peer.users--
	p.closeIfUnused(peer)
}

func (p *Pool) closeIfUnused(peer *peer) {
	if !peer.listed && peer.users == 0 {
		delete(p.peers, peer.addr)
		p.Metrics.forgetPeer(p.Name, peer.addr)
		p.workers.Go(peer.Close)
	}
}

// report is called by the set, under p.mu.
func (p *Pool) report(was, now health.Status) {
	close(p.changed)
	p.changed = make(chan struct{})
	p.wakeProber()

	if was.Tier == health.Ready && now.Tier == health.Draining {
		p.counters.drains.Inc()
	}
	p.Metrics.setStatus(p.Name, now)
	level := slog.LevelInfo
	if now.State == health.Down || now.State == health.Looping {
		level = slog.LevelWarn
	}
	reason := now.Why()
	if was.State == health.Removed {
		reason = "added; " + reason
	} else if now.Tier == health.Ready && was.Reason != "" {
		reason = "withdrawn: " + was.Reason + "; " + reason
	}
	p.Logger.LogAttrs(p.ctx, level, "upstream changed",
		slog.String("upstreams", p.Name), slog.String("to", now.Addr.String()),
		slog.String("state", now.State.String()), slog.String("tier", now.Tier.String()),
		slog.String("reason", reason))
}
