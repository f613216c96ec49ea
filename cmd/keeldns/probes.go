package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/keeldns/keeldns/health"
)

// probeTime bounds a check of the listeners, and so a probe.
const probeTime = 4 * time.Second

// phase is where the daemon is in its life.
type phase struct {
	serving bool
	why     string // the reason for not serving
}

// live checks that each listener answers over UDP and TCP. No upstream and no API
// server has a part in it, so their outage never gets the daemon restarted.
func (d *daemon) live(ctx context.Context) error {
	if !d.phase.Load().serving || d.applying.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	for _, addr := range d.addresses(d.config.Load()) {
		for _, network := range []string{"udp", "tcp"} {
			if err := d.self.Alive(ctx, network, addr); err != nil {
				return err
			}
		}
	}
	return nil
}

// ready reports whether the daemon serves, and has had somewhere to send every
// forward's queries. Losing them later does not count: a rollout deletes an unready
// pod at once, and with it the cache.
func (d *daemon) ready(ctx context.Context) error {
	if p := d.phase.Load(); !p.serving {
		return errors.New(p.why)
	}
	if !d.hadUpstreams.Load() {
		for name := range d.config.Load().Sources {
			if !slices.ContainsFunc(d.resolver.Upstreams(name), func(s health.Status) bool { return s.State != health.Looping }) {
				return fmt.Errorf("no usable upstream is known for %s", name)
			}
		}
		if d.node != nil && d.node.withheld.Load() {
			return errors.New("the API server has named no backend for the cluster's names, and no other answers")
		}
		d.hadUpstreams.Store(true)
	}
	return d.live(ctx)
}
