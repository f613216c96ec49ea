package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/corefile"
)

const (
	maxHTTPConns = 32
	maxScrapes   = 4
	// rebindEvery is how often a side port that is taken is tried again.
	rebindEvery = 250 * time.Millisecond
)

// sidePorts serves health, readiness and metrics. None of them can stop DNS: a
// port that cannot be had is logged, and tried until it can.
type sidePorts struct {
	log     *slog.Logger
	health  http.Handler
	ready   http.Handler
	metrics http.Handler
	open    map[string]*sidePort
}

type sidePort struct {
	mux    atomic.Pointer[http.ServeMux]
	cancel context.CancelFunc
	done   chan struct{}
}

func newSidePorts(d *daemon, metrics prometheus.Gatherer) *sidePorts {
	return &sidePorts{
		log:     d.log,
		health:  verdict(func() error { return nil }),
		ready:   verdict(d.ready),
		metrics: promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true}),
		open:    make(map[string]*sidePort),
	}
}

func verdict(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "OK") // the prober has gone
	}
}

// ready reports whether every forward has somewhere to send queries. It ignores
// whether they answer: an outage upstream is no reason to lose the cache too.
func (d *daemon) ready() error {
	if d.stopping.Load() {
		return errors.New("stopping")
	}
	for name := range d.config.Load().Sources {
		if !slices.ContainsFunc(d.resolver.Upstreams(name), func(s health.Status) bool { return s.State != health.Looping }) {
			return fmt.Errorf("no usable upstream is known for %s", name)
		}
	}
	return nil
}

func (p *sidePorts) apply(config *corefile.Config) {
	muxes := make(map[string]*http.ServeMux)
	add := func(addrs []string, pattern string, h http.Handler) {
		for _, addr := range addrs {
			if muxes[addr] == nil {
				muxes[addr] = http.NewServeMux()
			}
			muxes[addr].Handle(pattern, h)
		}
	}
	add(config.Health, "GET /health", p.health)
	add(config.Ready, "GET /ready", p.ready)
	add(config.Metrics, "GET /metrics", p.metrics)

	for addr, port := range p.open {
		if muxes[addr] == nil {
			port.cancel()
			<-port.done
			delete(p.open, addr)
		}
	}
	for addr, mux := range muxes {
		if port := p.open[addr]; port != nil {
			port.mux.Store(mux)
			continue
		}
		ctx, cancel := context.WithCancel(context.Background())
		port := &sidePort{cancel: cancel, done: make(chan struct{})}
		port.mux.Store(mux)
		p.open[addr] = port
		go port.run(ctx, addr, p.log.With(slog.String("address", addr)))
	}
}

func (p *sidePorts) close() { p.apply(new(corefile.Config)) }

func (port *sidePort) run(ctx context.Context, addr string, log *slog.Logger) {
	defer close(port.done)
	server := &http.Server{
		Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { port.mux.Load().ServeHTTP(w, r) }),
		ReadTimeout: 2 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Second, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	for reported := false; ; reported = true {
		l, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
		if err == nil {
			if reported {
				log.Info("serving HTTP")
			}
			err = server.Serve(netutil.LimitListener(l, maxHTTPConns))
		}
		if !reported && ctx.Err() == nil {
			log.Warn("cannot serve HTTP; DNS goes on, and the port will be tried again", slog.String("error", err.Error()))
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(rebindEvery):
		}
	}
}
