package main

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/pprof"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"golang.org/x/net/netutil"

	"github.com/keeldns/keeldns/internal/admin"
	"github.com/keeldns/keeldns/internal/corefile"
	"github.com/keeldns/keeldns/internal/inspect"
	"github.com/keeldns/keeldns/internal/report"
)

const (
	maxHTTPConns = 32
	maxScrapes   = 4
	// rebindEvery is how often a side port that is taken is tried again.
	rebindEvery = 250 * time.Millisecond
)

// sidePorts serves health, readiness, metrics, the public status and profiles. None
// can stop DNS: a port that cannot be had is logged, and tried until it can.
type sidePorts struct {
	log     *slog.Logger
	health  http.Handler
	ready   http.Handler
	metrics http.Handler
	status  http.Handler
	open    map[string]*sidePort
	admin   *sidePort
}

type sidePort struct {
	mux    atomic.Pointer[http.ServeMux]
	cancel context.CancelFunc
	done   chan struct{}
}

// newSidePorts opens the admin socket, which serves the commands from the start.
func newSidePorts(d *daemon, metrics prometheus.Gatherer) *sidePorts {
	p := &sidePorts{
		log:     d.log,
		health:  verdict(d.live),
		ready:   verdict(d.ready),
		metrics: promhttp.HandlerFor(metrics, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes, DisableCompression: true}),
		status:  d.statusHandler(report.Status.Public),
		open:    make(map[string]*sidePort),
	}
	mux := http.NewServeMux()
	mux.Handle("GET /health", p.health)
	mux.Handle("GET /ready", p.ready)
	mux.Handle("GET "+report.StatusPath, d.statusHandler(func(s report.Status) report.Status { return s }))
	inspect.Handle(mux, d.resolver, d.log)
	p.admin = p.serve(d.runDir, mux, func() (net.Listener, error) { return admin.Listen(d.runDir) })
	return p
}

func verdict(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = io.WriteString(w, "OK") // the prober has gone
	}
}

func profiles() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("/debug/pprof/", pprof.Index)
	mux.HandleFunc("/debug/pprof/cmdline", pprof.Cmdline)
	mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
	mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
	mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	return mux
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
	add(config.Metrics, "GET "+report.StatusPath, p.status)
	if len(config.Pprof) > 0 {
		add(config.Pprof, "/debug/pprof/", profiles())
	}

	for addr, port := range p.open {
		if muxes[addr] == nil {
			port.close()
			delete(p.open, addr)
		}
	}
	for addr, mux := range muxes {
		if port := p.open[addr]; port != nil {
			port.mux.Store(mux)
		} else {
			p.open[addr] = p.serve(addr, mux, func() (net.Listener, error) { return net.Listen("tcp", addr) })
		}
	}
}

func (p *sidePorts) close() {
	p.apply(new(corefile.Config))
	p.admin.close()
}

func (p *sidePorts) serve(name string, mux *http.ServeMux, listen func() (net.Listener, error)) *sidePort {
	ctx, cancel := context.WithCancel(context.Background())
	port := &sidePort{cancel: cancel, done: make(chan struct{})}
	port.mux.Store(mux)
	go port.run(ctx, listen, p.log.With(slog.String("address", name)))
	return port
}

func (port *sidePort) close() {
	port.cancel()
	<-port.done
}

func (port *sidePort) run(ctx context.Context, listen func() (net.Listener, error), log *slog.Logger) {
	defer close(port.done)
	server := &http.Server{
		Handler:           http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { port.mux.Load().ServeHTTP(w, r) }),
		ReadHeaderTimeout: 2 * time.Second, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, IdleTimeout: 2 * time.Second, MaxHeaderBytes: 16 << 10,
		ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	context.AfterFunc(ctx, func() { server.Close() })
	for reported := false; ; reported = true {
		l, err := listen()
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
