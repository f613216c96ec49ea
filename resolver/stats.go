package resolver

import (
	"math/bits"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/listen"
)

// The types and buckets are CoreDNS's, so that its dashboards work.
var (
	countedTypes = [...]uint16{
		dns.TypeA, dns.TypeAAAA, dns.TypeSRV, dns.TypePTR, dns.TypeHTTPS, dns.TypeTXT, dns.TypeCNAME, dns.TypeMX,
		dns.TypeNS, dns.TypeSOA, dns.TypeSVCB, dns.TypeDS, dns.TypeDNSKEY, dns.TypeRRSIG, dns.TypeNSEC, dns.TypeNSEC3, dns.TypeANY,
	}
	sizeBuckets = [...]int{0, 100, 200, 300, 400, 511, 1023, 2047, 4095, 8291, 16000, 32000, 48000, 64000}
	protocols   = [...]string{"udp", "tcp"}
)

// The duration buckets double from the first.
const (
	firstDuration   = 250 * time.Microsecond
	durationBuckets = 16
)

// origin is what produced a reply.
type origin uint8

const (
	fromServer origin = iota
	fromCache
	fromUpstream
	fromHosts
	fromTemplate
	fromWhoami
)

var originNames = [...]string{"", "cache", "forward", "hosts", "template", "whoami"}

// stats counts one route's queries. Each worker has a shard of its own, so that
// counting moves no cache line between cores. A scrape adds them up.
type stats [listen.Workers]shard

type shard struct {
	requests  [len(protocols)][2][len(countedTypes) + 1]atomic.Uint64 // by protocol, family and type
	responses [len(originNames)][16]atomic.Uint64                     // by origin and response code
	do        atomic.Uint64

	duration                  histogram
	requestSize, responseSize [len(protocols)]histogram

	hits                                 [2]atomic.Uint64 // by class
	misses, stale, prefetches, coalesced atomic.Uint64
	overloaded                           [hasRoom]atomic.Uint64

	_ [64]byte
}

type histogram struct {
	counts [durationBuckets + 1]atomic.Uint64
	sum    atomic.Uint64
}

func (h *histogram) add(bucket int, value uint64) {
	h.counts[bucket].Add(1)
	h.sum.Add(value)
}

func (h *histogram) addSize(size int) {
	bucket := 0
	for bucket < len(sizeBuckets) && size > sizeBuckets[bucket] {
		bucket++
	}
	h.add(bucket, uint64(size))
}

func (s *shard) record(req *request, size, rcode int, from origin, took time.Duration) {
	qtype := 0
	for qtype < len(countedTypes) && countedTypes[qtype] != req.Type {
		qtype++
	}
	proto := index(req.client.TCP)
	s.requests[proto][index(req.client.Addr.Addr().Is6())][qtype].Add(1)
	s.responses[from][rcode].Add(1)
	if req.DO {
		s.do.Add(1)
	}
	s.duration.add(min(bits.Len64(uint64((took-1)/firstDuration)), durationBuckets), uint64(took))
	s.requestSize[proto].addSize(req.size)
	s.responseSize[proto].addSize(size)
}

func index(b bool) int {
	if b {
		return 1
	}
	return 0
}
