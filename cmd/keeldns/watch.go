package main

import (
	"context"
	"time"
)

// watchEvery is how often the daemon looks at itself.
const watchEvery = 5 * time.Second

// watch keeps what the ports tell of the daemon current, until ctx ends. A request
// there only reads it, so it costs no query.
func (d *daemon) watch(ctx context.Context) {
	for tick := time.Tick(watchEvery); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		if config := d.config.Load(); len(config.Health)+len(config.Ready)+len(config.Metrics) > 0 {
			_ = d.live(ctx) // it keeps the outcome
		}
	}
}
