package resolver

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// pluginMetrics has the series of CoreDNS's plugins that no cache hit touches.
type pluginMetrics struct {
	panics          prometheus.Counter
	translated      *prometheus.CounterVec
	hostsEntries    *prometheus.GaugeVec
	hostsModified   prometheus.Gauge
	templateMatches *prometheus.CounterVec
	// templateFailures counts failed actions, and then results that are no record.
	templateFailures [2]*prometheus.CounterVec
}

func newPluginMetrics(reg prometheus.Registerer) *pluginMetrics {
	auto := promauto.With(reg)
	perTemplate := func(name, help string, labels ...string) *prometheus.CounterVec {
		return auto.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: prometheus.Labels{"view": ""}},
			append([]string{"server", "zone", "class", "type"}, labels...))
	}
	return &pluginMetrics{
		panics: auto.NewCounter(prometheus.CounterOpts{Name: "coredns_panics_total", Help: "Panics in answering a query, or in reading an upstream's reply."}),
		translated: auto.NewCounterVec(prometheus.CounterOpts{
			Name: "coredns_dns64_requests_translated_total", Help: "AAAA queries answered from a lookup for A.",
		}, []string{"server"}),
		hostsEntries: auto.NewGaugeVec(prometheus.GaugeOpts{
			Name: "coredns_hosts_entries", Help: "Records from a hosts file and the entries beside it.",
		}, []string{"hostsfile"}),
		hostsModified: auto.NewGauge(prometheus.GaugeOpts{
			Name: "coredns_hosts_reload_timestamp_seconds", Help: "When the hosts file that was last read had been changed.",
		}),
		templateMatches: perTemplate("coredns_template_matches_total", "Queries that matched a template."),
		templateFailures: [...]*prometheus.CounterVec{
			perTemplate("coredns_template_template_failures_total", "Templates whose actions failed.", "section", "template"),
			perTemplate("coredns_template_rr_failures_total", "Templates whose result was not a record.", "section", "template"),
		},
	}
}
