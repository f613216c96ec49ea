// Package resolver answers DNS queries from a cache, and races upstream
// nameservers for the rest. It knows nothing of Kubernetes or of files: its
// owner supplies a [Config], and tells it whenever a set of upstreams changes.
//
// A query goes one way through these files:
//
//	internal/listen  reads it, in batches
//	serve.go         parses it (internal/wire), routes it by zone, and answers
//	                 a hit (internal/cache) in the same goroutine
//	flight.go        joins a miss to the one flight for its question
//	internal/race    asks the upstreams, over internal/exchange, as package
//	                 health directs
//	flight.go        stores the answer and replies to everyone waiting
//
// A hit allocates nothing, starts no goroutine and takes no lock. What it reads
// is immutable, and [Resolver.Apply] replaces it atomically.
package resolver
