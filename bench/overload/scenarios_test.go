//go:build e2e && linux

package overload

import (
	"errors"
	"fmt"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/bench/internal/rig"
)

// The zones of the Corefile. Names under "example." belong to the root.
var (
	zones        = []string{"cluster.local.", "in-addr.arpa.", "ip6.arpa.", "example."}
	clusterZones = zones[:3]
	rootZone     = zones[3:]
)

func roleOf(zone string) rig.Role {
	if zone == rootZone[0] {
		return rig.World
	}
	return rig.Cluster
}

type scenario struct {
	name string
	// silent is the role whose servers stop answering, if any.
	silent rig.Role
	abuse  func(rig.Client, rig.Pace) error
	// evidence is a metric that must have risen, or the abuse missed its mark.
	evidence string
}

const (
	cacheEvictions = "coredns_cache_evictions_total"
	tcpEvictions   = "keeldns_tcp_evictions_total"
	overloaded     = "keeldns_overloaded_total"
	missedProbes   = "coredns_proxy_healthcheck_failures_total"
)

var scenarios = []scenario{
	{"silent-udp-1-zone", rig.World, overUDP(unique(rootZone)), overloaded},
	{"silent-udp-3-zones", rig.Cluster, overUDP(unique(clusterZones)), missedProbes},
	{"silent-tcp-1-zone", rig.World, overTCP(unique(rootZone)), overloaded},
	{"silent-tcp-3-zones", rig.Cluster, overTCP(unique(clusterZones)), missedProbes},
	{"large-answers", 0, overUDP(large), cacheEvictions},
	{"idle-connections", 0, idle, tcpEvictions},
	{"never-reading", 0, neverRead, cacheEvictions},
}

func overUDP(packets rig.Packets) func(rig.Client, rig.Pace) error {
	return func(c rig.Client, pace rig.Pace) error { return c.FloodUDP(pace, packets) }
}

func overTCP(packets rig.Packets) func(rig.Client, rig.Pace) error {
	return func(c rig.Client, pace rig.Pace) error { return c.FloodTCP(pace, 100, packets) }
}

func unique(zones []string) rig.Packets {
	return func(i int) []byte { return rig.Query(fmt.Sprintf("junk%d.%s", i, zones[i%len(zones)]), dns.TypeA) }
}

// large asks every zone for new 60 KB answers. One in nine is thousands of
// addresses, the costliest kind to parse, and the rest are text.
func large(i int) []byte {
	qtype := dns.TypeTXT
	if i%9 == 0 {
		qtype = dns.TypeA
	}
	return rig.Query(fmt.Sprintf("%s%d.%s", rig.Large, i, zones[i%len(zones)]), qtype)
}

// idle holds 5,000 connections and keeps renewing them, while it asks for new
// names over UDP.
func idle(c rig.Client, pace rig.Pace) error {
	flooded := make(chan error)
	go func() { flooded <- c.FloodUDP(pace, unique(zones)) }()
	hoarded := c.Hoard(rig.Pace{Rate: pace.Rate / 5, Duration: pace.Duration}, 5000, 5000, func(int) []byte { return nil })
	return errors.Join(hoarded, <-flooded)
}

// neverRead spends half of its queries on connections that each ask for 50 new
// answers, and half on connections that each ask for 5 cached ones.
func neverRead(c rig.Client, pace rig.Pace) error {
	const deep, shallow = 50, 5
	const round = 1 + deep/shallow // connections, for twice deep queries
	pace.Rate = pace.Rate * round / (2 * deep)
	return c.Hoard(pace, 2000, 0, func(i int) (stream []byte) {
		first, count := 1, shallow
		if i%round == 0 {
			first, count = i*deep, deep
		}
		for n := range count {
			stream = rig.Frame(stream, large(first+n))
		}
		return stream
	})
}
