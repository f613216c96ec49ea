package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/keeldns/keeldns/internal/leftover"
	"github.com/keeldns/keeldns/internal/nodecache"
	"github.com/keeldns/keeldns/nodeagent"
)

// leftoversEvery is how often leftovers that we could not remove are looked for again.
const leftoversEvery = 2 * time.Second

// errVersion ends a command line that has -version.
var errVersion = errors.New("the version is asked for")

// standIn makes the options mean what they do to node-cache, if they are its.
func (o *options) standIn(flags *nodecache.Flags) {
	o.nodeCache = flags.Setup(nodecache.Pod{Conf: o.conf, LocalIPs: o.localIPs, HasKubeconfig: o.kubeconfig != "", Getenv: os.Getenv, Root: "/"})
	if s := o.nodeCache; s != nil {
		if o.conf = s.Source(); !s.Addresses && !s.Rules {
			o.localIPs = nil // a plain pod, as with Cilium
		}
	}
}

// optionalService is the Service that we follow only if the pod happens to be allowed to.
func (o *options) optionalService() string {
	if o.nodeCache == nil {
		return ""
	}
	return o.nodeCache.Service()
}

// refused says why a part of what loadConfig last read was left out, if one was.
func (o *options) refused() error {
	if o.nodeCache == nil {
		return nil
	}
	return o.nodeCache.Refused()
}

// registerNodeCacheMetrics keeps node-cache's one series for dashboards, under the
// chart too. A daemon that has nothing to do with a node has none.
func (d *daemon) registerNodeCacheMetrics() {
	if d.node == nil && d.nodeCache == nil {
		return
	}
	auto := promauto.With(d.metrics)
	for _, kind := range []string{"iptables", "iptables_lock", "interface_add", "interface_check", "configmap"} {
		auto.NewCounterFunc(prometheus.CounterOpts{
			Name: "coredns_nodecache_setup_errors_total", Help: "Failures to keep the rules or the addresses on the node, or to use the kube-dns ConfigMap.",
			ConstLabels: prometheus.Labels{"errortype": kind},
		}, func() float64 { return float64(d.setupErrors(kind)) })
	}
	if d.node != nil {
		auto.NewGaugeFunc(prometheus.GaugeOpts{
			Name: "keeldns_nodecache_leftover_rules", Help: "NOTRACK rules of NodeLocal DNSCache that keep queries from failing open.",
		}, func() float64 { return float64(len(d.node.leftovers().Rules)) })
	}
}

func (d *daemon) setupErrors(kind string) uint64 {
	switch {
	case kind == "configmap" && d.nodeCache != nil:
		return d.nodeCache.Refusals()
	case kind == "iptables" && d.node != nil:
		return d.node.State().RuleErrors
	case kind == "interface_add" && d.node != nil:
		return d.node.State().AddressErrors
	}
	return 0
}

// clearLeftovers removes what it can of a killed node-cache. The sockets must be open,
// which shows that it is dead. A failure does not stop us: only failing open suffers.
func (n *node) clearLeftovers() {
	if len(n.daemon.localIPs) == 0 {
		return
	}
	log := n.daemon.log
	found, err := n.findLeftovers()
	if removable := found.Removable(); !removable.Empty() {
		if err = errors.Join(err, leftover.Remove(removable)); err == nil {
			log.Info("removed what NodeLocal DNSCache left", slog.String("removed", removable.String()))
		}
		found, _ = n.findLeftovers() // any error is the same again
	}
	if err != nil {
		log.Warn("cannot clear what NodeLocal DNSCache may have left", slog.String("error", err.Error()))
	}
	if n.left.Store(&found); len(found.Rules) > 0 {
		log.Warn(leftoverMessage(found), slog.String("fix", strings.Join(found.Commands(), "; ")))
		n.workers.Go(func() { n.awaitNoLeftovers(n.ctx) })
	}
}

func (n *node) findLeftovers() (leftover.Found, error) {
	link, s := leftover.DefaultLink, n.daemon.nodeCache
	if s != nil {
		if link = s.Link; !s.Addresses {
			link = ""
		}
	}
	found, err := leftover.Find(link, n.daemon.localIPs)
	if s != nil && !s.Rules {
		found.Rules = nil // they are not this manifest's, and we have no fallback for them to defeat
	}
	return found, err
}

func (n *node) awaitNoLeftovers(ctx context.Context) {
	for tick := time.Tick(leftoversEvery); len(n.leftovers().Rules) > 0; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			if found, err := n.findLeftovers(); err == nil {
				n.left.Store(&found)
			}
		}
	}
	n.daemon.log.Info("the NOTRACK rules of NodeLocal DNSCache are gone")
}

func (n *node) leftovers() leftover.Found {
	if found := n.left.Load(); found != nil {
		return *found
	}
	return leftover.Found{}
}

func leftoverMessage(found leftover.Found) string {
	return "queries cannot fail open until what NodeLocal DNSCache left is removed: " + found.String()
}

// State is the host's, and counts leftovers among what does not work.
func (n *node) State() nodeagent.HostState {
	state := n.Host.State()
	if found := n.leftovers(); len(found.Rules) > 0 {
		state.Degraded = append(state.Degraded, nodeagent.HostCondition{
			Reason: "leftover_rules", Message: leftoverMessage(found) + `; the log and "keeldns doctor" give the commands`,
		})
	}
	return state
}
