package resolver

import (
	"net/netip"
	"time"
)

// Config is everything that a Resolver serves. Zone names in it are fully
// qualified, in lower case and in presentation format: "cluster.local.".
type Config struct {
	Blocks []Block
}

// Block is a group of zones that share a cache and upstreams, like a server
// block of a Corefile.
type Block struct {
	Routes []Route
	// Cache is nil when nothing is to be cached.
	Cache *Cache
	// Forwards are tried in order, and the first that matches takes the query.
	// A name that none matches gets SERVFAIL.
	Forwards []Forward
	// Log lists the zones in which every query is logged.
	Log []string
	// Errors logs the queries that no upstream could answer.
	Errors bool
	// Loop tests whether an upstream sends our queries back, and drops it if so.
	Loop bool
	// LoadBalance rotates the A and AAAA records of each reply.
	LoadBalance bool
}

// Route gives a block the queries for Zone that arrive on Addr, over UDP and
// TCP. On each address the longest matching zone wins.
type Route struct {
	Zone string
	// Addr is 0.0.0.0 or :: for every address of both families.
	Addr netip.AddrPort
}

// Forward sends the names under From, less those under Except, upstream.
type Forward struct {
	From   string
	Except []string
	// Upstreams is the name under which [Resolver.SetUpstreams] supplies the
	// servers. Forwards with the same name share what is learnt about them.
	Upstreams string
	// ForceTCP always asks over TCP. PreferUDP starts with UDP even for a TCP
	// client. With neither, the client's protocol is used.
	ForceTCP, PreferUDP bool
	// MaxConcurrent bounds the questions in flight; 0 means 1,000.
	MaxConcurrent int
}

// Cache configures a block's cache.
type Cache struct {
	// Zones limits caching to these zones; empty means every name.
	Zones           []string
	Success, Denial CacheClass
	// FailureTTL is how long a failed lookup is remembered.
	FailureTTL time.Duration
	// KeepTTL serves the TTL that an answer had when stored, not what is left.
	KeepTTL  bool
	Prefetch Prefetch
	// Stale is how long after it expires an answer may still be served.
	Stale time.Duration
	// VerifyStale asks upstream first, and serves a stale answer only if that
	// fails or is slow. Otherwise it is served at once and refreshed afterwards.
	VerifyStale bool
}

// CacheClass bounds either the positive or the negative answers of a cache.
type CacheClass struct {
	Capacity       int
	MinTTL, MaxTTL time.Duration
	// Disabled lists the zones whose answers of this class are not cached.
	Disabled []string
}

// Prefetch refreshes a popular answer when Percent of its TTL is left. Popular
// means asked for Hits times with no gap longer than Gap. Zero Hits is off.
type Prefetch struct {
	Hits    int
	Gap     time.Duration
	Percent int
}
