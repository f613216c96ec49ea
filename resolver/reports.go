package resolver

import (
	"slices"
	"strings"

	"github.com/keeldns/keeldns/health"
)

// Upstreams returns what is known of the servers that were supplied under name,
// in order of preference.
func (r *Resolver) Upstreams(name string) []health.Status {
	for _, p := range r.poolsInUse() {
		if p.key.upstreams == name {
			return p.Statuses()
		}
	}
	return nil
}

// UpstreamReports is [Resolver.Upstreams] with each one's counts.
func (r *Resolver) UpstreamReports(name string) []health.Report {
	for _, p := range r.poolsInUse() {
		if p.key.upstreams == name {
			return p.Report().Upstreams
		}
	}
	return nil
}

// Reports describes every set of upstreams that is in use, by name.
func (r *Resolver) Reports() []health.SetReport {
	var reports []health.SetReport
	for _, p := range r.poolsInUse() {
		reports = append(reports, p.Report())
	}
	return reports
}

// Changes returns the last 64 changes in each of those sets, oldest first.
func (r *Resolver) Changes() []health.Change {
	var changes []health.Change
	for _, p := range r.poolsInUse() {
		changes = append(changes, p.Changes()...)
	}
	slices.SortStableFunc(changes, func(a, b health.Change) int { return a.At.Compare(b.At) })
	return changes
}

func (r *Resolver) poolsInUse() []*pool {
	r.mu.Lock()
	defer r.mu.Unlock()
	var pools []*pool
	for _, p := range r.pools {
		if p.closing == nil {
			pools = append(pools, p)
		}
	}
	slices.SortFunc(pools, func(a, b *pool) int { return strings.Compare(a.Name, b.Name) })
	return pools
}
