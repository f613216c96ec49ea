package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/keeldns/keeldns/internal/corefile"
	"github.com/keeldns/keeldns/internal/logqueue"
	"github.com/keeldns/keeldns/nodeagent"
	"github.com/keeldns/keeldns/resolver"
)

// daemon is a running keeldns. The goroutine that calls run owns its lifecycle,
// and is the only one to change it.
type daemon struct {
	options
	log      *slog.Logger
	metrics  prometheus.Registerer
	resolver *resolver.Resolver
	host     *nodeagent.Host    // nil without -localip
	cluster  *nodeagent.Cluster // nil until a config names a Service
	sources  map[string]*source
	ports    *sidePorts
	config   atomic.Pointer[corefile.Config]
	stopping atomic.Bool
}

func serve(args []string, stderr io.Writer) error {
	var o options
	if err := parseFlags(o.flagSet(), args); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP, syscall.SIGUSR1)
	signal.Ignore(syscall.SIGPIPE) // whoever reads the log may go away
	return runDaemon(ctx, o, reload, stderr)
}

// runDaemon serves until ctx ends.
func runDaemon(ctx context.Context, o options, reload <-chan os.Signal, stderr io.Writer) error {
	config, err := o.loadConfig()
	if err != nil {
		return err
	}
	registry := newRegistry()
	logs := logqueue.New(stderr, promauto.With(registry).NewCounter(prometheus.CounterOpts{
		Name: "keeldns_log_lines_dropped_total", Help: "Log lines lost because the output could not keep up.",
	}).Inc)
	defer logs.Close()

	d := &daemon{options: o, log: slog.New(slog.NewJSONHandler(logs, nil)), metrics: registry, sources: make(map[string]*source)}
	if err := d.prepare(); err != nil {
		return err
	}
	d.resolver = resolver.New(resolver.Options{Logger: d.log, Metrics: registry, LocalIPs: o.localIPs})
	d.ports = newSidePorts(d, registry)
	defer d.close()

	// Listen first, and attract traffic second.
	if err := d.apply(ctx, config); err != nil {
		return err
	}
	if d.host != nil {
		if err := d.host.Attach(); err != nil {
			return err
		}
	}
	d.ports.apply(config)
	d.log.Info("serving", slog.String("version", buildVersion()), slog.String("config", cmp.Or(o.conf, "built-in")),
		slog.String("listen", listenAddresses(config)))

	d.reloadUntil(ctx, reload)

	d.stopping.Store(true)
	lameduck := d.config.Load().Lameduck
	d.log.Info("stopping", slog.String("lameduck", lameduck.String()))
	time.Sleep(lameduck)
	return nil
}

// close lets the resolver finish its queries while its sources still follow.
func (d *daemon) close() {
	d.resolver.Close()
	for _, s := range d.sources {
		s.stop()
	}
	d.ports.close()
}

func newRegistry() *prometheus.Registry {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	promauto.With(registry).NewGauge(prometheus.GaugeOpts{
		Name: "keeldns_build_info", Help: "Always 1.",
		ConstLabels: prometheus.Labels{"version": buildVersion(), "goversion": runtime.Version()},
	}).Set(1)
	return registry
}

// prepare checks the flags that are about the node, and changes nothing on it.
func (d *daemon) prepare() (err error) {
	if len(d.localIPs) > 0 {
		d.host, err = nodeagent.NewHost(nodeagent.HostConfig{LocalIPs: d.localIPs, Logger: d.log, Metrics: d.metrics})
	}
	return errors.Join(err, d.clusterConfig().Validate())
}

func (d *daemon) clusterConfig() nodeagent.ClusterConfig {
	return nodeagent.ClusterConfig{
		Kubeconfig: d.kubeconfig, NodeName: d.nodeName, DrainTaints: d.drainTaints, PreferLocal: d.preferLocal,
		Logger: d.log, Metrics: d.metrics,
	}
}

func listenAddresses(config *corefile.Config) string {
	var addrs []string
	for _, block := range config.Resolver.Blocks {
		for _, route := range block.Routes {
			addrs = append(addrs, route.Addr.String())
		}
	}
	slices.Sort(addrs)
	return strings.Join(slices.Compact(addrs), " ")
}
