package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/hostdns"
	"github.com/keeldns/keeldns/internal/leftover"
	"github.com/keeldns/keeldns/nodeagent"
	"github.com/keeldns/keeldns/resolver"
)

const (
	// hostUpstreams names the intercepted servers in logs and metrics.
	hostUpstreams = "host nameservers"
	// leaseLapse is longer than the rules go on sending us queries unasked.
	leaseLapse = 700 * time.Millisecond
)

// node is the daemon's hold on the host: addresses, rules and interception.
type node struct {
	*nodeagent.Host
	daemon     *daemon
	clusterIPs []netip.Addr
	// These are set with -intercept-host.
	listeners   []netip.AddrPort
	hostDNS     *hostdns.Host
	nameservers hostdns.Nameservers // as found at the start
	// notIntercepting says why the host now has no nameserver to intercept.
	notIntercepting atomic.Pointer[string]

	ctx      context.Context
	attached bool
	withheld atomic.Bool                    // see withholdUntilKnown
	left     atomic.Pointer[leftover.Found] // see clearLeftovers
	cancel   context.CancelFunc
	workers  sync.WaitGroup
}

// newNode checks the flags that are about the host, and changes nothing on it. It
// returns nil if they ask for nothing.
func newNode(d *daemon) (n *node, err error) {
	if len(d.localIPs) == 0 && !d.interceptHost {
		return nil, nil
	}
	if err := nodeagent.CheckLocalIPs(d.localIPs); err != nil {
		return nil, err
	}
	n = &node{daemon: d, clusterIPs: knownClusterIPs()}
	if d.interceptHost {
		if n.hostDNS, n.nameservers, err = hostdns.Open(d.hostRoot, cmp.Or(d.hostResolvConf, "/etc/resolv.conf"), d.localIPs); err != nil {
			return nil, fmt.Errorf("-intercept-host: %w", err)
		}
		n.listeners = []netip.AddrPort{netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), hostdns.InterceptPort)}
		if hasIPv6Loopback() {
			n.listeners = append(n.listeners, netip.AddrPortFrom(netip.IPv6Loopback(), hostdns.InterceptPort))
		}
	}
	n.Host, err = nodeagent.NewHost(nodeagent.HostConfig{
		LocalIPs: d.localIPs, Intercept: n.listeners, Tracked: d.tracked, Bypass: d.bypass,
		ClusterIPs: d.dnsClusterIPs(), NodeCache: d.nodeCache != nil,
		SkipRules: d.nodeCache != nil && !d.nodeCache.Rules, SkipAddresses: d.nodeCache != nil && !d.nodeCache.Addresses,
		UpstreamMark: d.upstreamMark, ProbeMark: d.probeMark, Logger: d.log, Metrics: d.metrics,
	})
	return n, err
}

func hasIPv6Loopback() bool {
	addrs, _ := net.InterfaceAddrs() // without them, IPv4 alone is intercepted
	return slices.ContainsFunc(addrs, func(a net.Addr) bool { return a.String() == "::1/128" })
}

// withInterception adds the block that serves the host. It knows only the host's
// nameservers, so the host never comes to depend on the cluster.
func (n *node) withInterception(config resolver.Config) resolver.Config {
	if n.hostDNS == nil {
		return config
	}
	block := resolver.Block{
		Errors:   true,
		Forwards: []resolver.Forward{{From: ".", Upstreams: hostUpstreams}},
		Cache: &resolver.Cache{
			Success:    resolver.CacheClass{Capacity: 1024, MaxTTL: 30 * time.Second},
			Denial:     resolver.CacheClass{Capacity: 1024, MaxTTL: 5 * time.Second},
			FailureTTL: time.Second, Stale: time.Hour, VerifyStale: true, FollowOrder: true,
		},
	}
	for _, addr := range n.listeners {
		block.Routes = append(block.Routes, resolver.Route{Zone: ".", Addr: addr})
	}
	return resolver.Config{Blocks: append(slices.Clip(config.Blocks), block)}
}

// permitted finds a missing capability before it can pass for some other fault,
// such as a predecessor that does not answer.
func permitted() error {
	if _, err := nodeagent.Bypassed(); errors.Is(err, os.ErrPermission) {
		return err
	}
	return nil
}

// start supplies the host's nameservers, and follows them until leave.
func (n *node) start() {
	n.ctx, n.cancel = context.WithCancel(context.Background())
	if n.hostDNS != nil {
		n.intercept(n.nameservers, nil)
		n.workers.Go(func() { n.hostDNS.Follow(n.ctx, n.intercept) })
	}
}

func (n *node) intercept(found hostdns.Nameservers, err error) {
	d := n.daemon
	if err != nil {
		// The resolver keeps its servers, for the queries that are on their way.
		d.log.Warn("not intercepting the host's lookups", slog.String("error", err.Error()))
		n.SetIntercepted(nil)
		n.notIntercepting.Store(new(err.Error()))
		return
	}
	n.notIntercepting.Store(nil)
	var upstreams []health.Upstream
	var intercepted []netip.Addr
	for _, server := range found.Servers {
		upstreams = append(upstreams, health.Upstream{Addr: server})
		if server.Port() == 53 {
			intercepted = append(intercepted, server.Addr())
		}
	}
	d.resolver.SetUpstreams(hostUpstreams, upstreams, !found.Rotate)
	n.SetIntercepted(intercepted)
	d.log.Info("the host's nameservers", slog.String("file", found.Path), slog.String("servers", fmt.Sprint(found.Servers)))
}

// attach attracts the node's queries. The sockets must be open.
func (n *node) attach() error {
	n.withholdUntilKnown()
	n.clearLeftovers()
	if len(n.daemon.localIPs) > 0 {
		n.startReach(n.ctx)
	}
	if err := n.Attach(); err != nil {
		return err
	}
	n.attached = true
	n.workers.Go(func() {
		if err := n.Run(n.ctx); err != nil {
			n.daemon.log.Error("cannot look after the host", slog.String("error", err.Error()))
		}
	})
	n.workers.Go(func() { n.followFallback(n.ctx) })
	return nil
}

// leave returns once the rules send us nothing more, unless for a successor's sake.
// Addresses and rules stay.
func (n *node) leave() {
	n.cancel()
	n.workers.Wait()
	if n.attached {
		time.Sleep(leaseLapse)
	}
}
