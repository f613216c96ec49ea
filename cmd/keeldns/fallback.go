package main

import (
	"context"
	"log/slog"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/corefile"
)

// fallbackEvery is how often the rules' backends are compared with the resolver's.
const fallbackEvery = 250 * time.Millisecond

// clusterName exists in every cluster that has the usual domain.
const clusterName = "kubernetes.default.svc.cluster.local."

// fallbackSource names the upstreams that can stand in for the whole daemon: the
// cluster's Service, or the only ones that there are. It is "" if none can.
func fallbackSource(config *corefile.Config) string {
	var service, only string
	longest, single := -1, len(config.Sources) == 1
	for _, block := range config.Resolver.Blocks {
		for _, f := range block.Forwards {
			for _, route := range block.Routes {
				only, single = f.Upstreams, single && route.Zone == "." && f.From == "."
				fit := 0
				if within(clusterName, route.Zone) && within(clusterName, f.From) {
					fit = max(len(route.Zone), len(f.From))
				}
				if config.Sources[f.Upstreams].Service != nil && fit > longest {
					service, longest = f.Upstreams, fit
				}
			}
		}
	}
	if service == "" && single {
		return only
	}
	return service
}

func within(name, zone string) bool { return zone == "." || dns.IsSubDomain(zone, name) }

// fallbackBackends picks from upstreams, which are in order of preference: of a
// Service the best tier that answers, and otherwise the first server of each family
// that does. A ClusterIP is no use, since a packet is translated only once.
func fallbackBackends(upstreams []health.Status, service bool, clusterIPs []netip.Addr) []netip.AddrPort {
	var backends []netip.AddrPort
	var tier health.Tier
	for _, u := range upstreams {
		ip := u.Addr.Addr()
		switch {
		case u.State >= health.Down, u.Tier == health.Fallback, ip.IsLoopback(), slices.Contains(clusterIPs, ip):
		case len(backends) > 0 && u.Tier != tier:
		case !service && slices.ContainsFunc(backends, func(b netip.AddrPort) bool { return b.Addr().Is4() == ip.Is4() }):
		default:
			backends, tier = append(backends, u.Addr), u.Tier
		}
	}
	return backends
}

// knownClusterIPs are those that the kubelet put in a pod's environment.
func knownClusterIPs() []netip.Addr {
	var ips []netip.Addr
	for _, variable := range os.Environ() {
		if _, value, found := strings.Cut(variable, "_SERVICE_HOST="); found {
			if ip, err := netip.ParseAddr(value); err == nil {
				ips = append(ips, ip)
			}
		}
	}
	return ips
}

// followFallback keeps the rules' backends current until ctx ends.
func (n *node) followFallback(ctx context.Context) {
	for tick := time.Tick(fallbackEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			n.updateFallback()
		}
	}
}

func (n *node) updateFallback() {
	if len(n.daemon.localIPs) == 0 {
		return // any in the rules are another instance's, which serves other zones
	}
	config := n.daemon.config.Load()
	name := fallbackSource(config)
	upstreams, service := n.daemon.resolver.Upstreams(name), config.Sources[name].Service != nil
	n.SetFallback(fallbackBackends(upstreams, service, n.clusterIPs))
	if n.withheld && (!service || len(upstreams) > 0) {
		n.withheld = false
		n.Withhold(false)
		n.daemon.log.Info("the cluster's names have an upstream: taking the node's queries")
	}
}

// withholdUntilKnown keeps a daemon that could only fail the cluster's names from
// taking a ClusterIP away from kube-proxy. An address that is no ClusterIP is served
// all the same, since the rules have no backend for it.
func (n *node) withholdUntilKnown() {
	d := n.daemon
	config := d.config.Load()
	name := fallbackSource(config)
	if len(d.localIPs) > 0 && config.Sources[name].Service != nil && len(d.resolver.Upstreams(name)) == 0 && len(n.Installed()) == 0 {
		n.withheld = true
		n.Withhold(true)
		d.log.Warn("no upstream is known for the cluster's names: until one is, a ClusterIP is left to kube-proxy", slog.String("upstreams", name))
	}
}

// seed gives the cluster's Service, if the API server has not yet spoken, the
// backends in the rules. They are where the node's queries are going already.
func (n *node) seed() {
	d := n.daemon
	if s := d.sources[fallbackSource(d.config.Load())]; s != nil && s.Service != nil {
		s.seed(n.Installed())
	}
}
