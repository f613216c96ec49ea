package resolver

import (
	"cmp"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"

	"github.com/keeldns/keeldns/resolver/internal/exchange"
	"github.com/keeldns/keeldns/resolver/internal/listen"
	"github.com/keeldns/keeldns/resolver/internal/race"
)

const (
	maxTCPConns        = 1000
	errorLogsPerSecond = 10
)

// Options is what stays the same for the life of a Resolver.
type Options struct {
	// Logger is called on the path of a query, so its handler must not block.
	// Nil discards.
	Logger *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// LocalIPs are addresses that may be bound before the host has them.
	LocalIPs []netip.Addr
}

// Resolver is a DNS server. Its methods are safe for concurrent use.
type Resolver struct {
	options   Options
	log       *slog.Logger
	errorLogs *rate.Limiter
	epoch     time.Time
	dial      race.Dial
	conns     *listen.Conns
	metrics   *metrics
	// background counts flights, and the timers that close unused pools.
	background sync.WaitGroup

	mu        sync.Mutex
	closed    bool
	endpoints map[netip.AddrPort]*endpoint
	blocks    []*block
	pools     map[poolKey]*pool
	supplied  map[string]*supply
}

// New returns a resolver that serves nothing until [Resolver.Apply] is called.
func New(o Options) *Resolver {
	r := &Resolver{
		options:   o,
		log:       cmp.Or(o.Logger, slog.New(slog.DiscardHandler)),
		errorLogs: rate.NewLimiter(errorLogsPerSecond, errorLogsPerSecond),
		epoch:     time.Now(),
		dial:      func(addr netip.AddrPort, stray func()) race.Transport { return exchange.New(addr, stray) },
		pools:     make(map[poolKey]*pool),
		supplied:  make(map[string]*supply),
	}
	r.metrics = newMetrics(r, o.Metrics)
	r.conns = listen.NewConns(maxTCPConns, r.metrics.tcpEvicted.Inc)
	if o.Metrics != nil {
		o.Metrics.MustRegister(r.metrics)
	}
	return r
}

// now is the time as the cache takes it.
func (r *Resolver) now() time.Duration { return time.Since(r.epoch) }

// Apply starts serving c, or returns an error and changes nothing. No query is
// lost: addresses that stay keep their sockets, and those that go finish their
// queries before Apply returns. A block keeps its cache unless its zones, cache
// or forwards changed.
func (r *Resolver) Apply(c Config) error {
	r.mu.Lock()
	gone, err := r.apply(c)
	r.mu.Unlock()
	closeEndpoints(gone)
	return err
}

func (r *Resolver) apply(c Config) (gone []*endpoint, err error) {
	if r.closed {
		return nil, errors.New("the resolver is closed")
	}
	blocks, tables, err := r.compile(c)
	if err != nil {
		return nil, err
	}
	endpoints, err := r.bind(tables)
	if err != nil {
		return nil, err
	}

	old := r.endpoints
	r.blocks, r.endpoints = blocks, endpoints
	r.syncPools()
	for addr, e := range endpoints {
		e.setRoutes(tables[addr])
		if old[addr] == nil {
			e.listener.Serve(e.handle)
		}
	}
	r.checkLoops()
	for addr, e := range old {
		if endpoints[addr] == nil {
			gone = append(gone, e)
		}
	}
	return gone, nil
}

// bind returns an endpoint for each address, opening those that are new.
func (r *Resolver) bind(tables map[netip.AddrPort][]*route) (map[netip.AddrPort]*endpoint, error) {
	endpoints := make(map[netip.AddrPort]*endpoint)
	var opened []*endpoint
	for addr := range tables {
		if endpoints[addr] = r.endpoints[addr]; endpoints[addr] != nil {
			continue
		}
		overlaps := func(e *endpoint) bool {
			return e.addr.Port() == addr.Port() && (e.addr.Addr().IsUnspecified() || addr.Addr().IsUnspecified())
		}
		l, err := listen.Bind(addr, listen.Options{
			Share:    slices.ContainsFunc(slices.AppendSeq(slices.Clone(opened), maps.Values(r.endpoints)), overlaps),
			FreeBind: slices.Contains(r.options.LocalIPs, addr.Addr()),
			Conns:    r.conns,
		})
		if err != nil {
			closeEndpoints(opened)
			return nil, err
		}
		endpoints[addr] = &endpoint{resolver: r, addr: addr, listener: l}
		opened = append(opened, endpoints[addr])
	}
	return endpoints, nil
}

// Close stops taking queries, answers those that it has taken, and frees
// everything. That takes at most a few seconds.
func (r *Resolver) Close() {
	r.mu.Lock()
	endpoints, pools := r.endpoints, r.pools
	r.closed, r.endpoints, r.blocks, r.pools = true, nil, nil, nil
	r.mu.Unlock()

	closeEndpoints(slices.Collect(maps.Values(endpoints)))
	for _, p := range pools {
		r.keep(p)
		p.Close()
	}
	r.background.Wait()
}

func closeEndpoints(endpoints []*endpoint) {
	var all sync.WaitGroup
	for _, e := range endpoints {
		all.Go(func() {
			e.listener.Stop()
			e.waiting.Wait()
			e.listener.Close()
		})
	}
	all.Wait()
}
