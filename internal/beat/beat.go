// Package beat keeps the daemon's periodic chores in step. Waking an idle process
// costs more than any of them does, so those that are due together should wake it once.
package beat

import "time"

var origin = time.Now()

// Next delivers at the next multiple of period since the process began. Chores
// whose periods are multiples of the shortest add no wake-ups of their own.
func Next(period time.Duration) <-chan time.Time {
	late := (time.Since(origin)%period + period) % period // a test's clock may be before the origin
	return time.After(period - late)
}
