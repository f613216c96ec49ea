package health_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

func stallAll(length time.Duration) func(*fleet) {
	return func(f *fleet) {
		for _, b := range f.servers {
			b.busyUntil = max(b.busyUntil, f.now) + length
		}
	}
}

func stallOne(f *fleet) { f.servers[0].busyUntil = f.now + 100*ms }

func loseOne(f *fleet) { f.servers[0].dead = true }

// recovery is how long after the fault the backends' queues were last longer than usual.
func (o fleetOutcome) recovery() time.Duration {
	const usual = 10 * ms
	for i, wait := range slices.Backward(o.waits) {
		if wait > usual {
			return time.Duration(i+1) * slice
		}
	}
	return 0
}

func (o fleetOutcome) load() float64 { return float64(o.messages) / float64(o.queries) }

func (o fleetOutcome) p99() time.Duration {
	slices.Sort(o.took)
	return o.took[len(o.took)*99/100]
}

func TestFleetRecoversAsIfItNeverHedged(t *testing.T) {
	faults := map[string]func(*fleet){"stall": stallAll(100 * ms), "long stall": stallAll(400 * ms), "stall of one": stallOne, "loss": loseOne}
	all := slices.Sorted(maps.Keys(faults))
	for _, c := range []struct {
		fleetPlan
		loads  []float64
		faults []string
	}{
		{fleetPlan{nodes: 300, backends: 2, rate: 10}, []float64{0.5, 0.75, 0.9}, all},
		{fleetPlan{nodes: 1000, backends: 8, rate: 10, outside: 0.3}, []float64{0.75, 0.9}, []string{"stall", "stall of one", "loss"}},
		{fleetPlan{nodes: 5000, backends: 20, rate: 10, outside: 0.3}, []float64{0.9}, []string{"stall", "loss"}},
	} {
		for _, load := range c.loads {
			for _, name := range c.faults {
				p := c.fleetPlan
				p.load = load
				p.fault = faults[name]
				if name == "loss" { // the load is that of the backends that are left
					p.load *= float64(p.backends-1) / float64(p.backends)
				}
				t.Run(fmt.Sprintf("%d nodes at %.0f%%, %s", p.nodes, 100*load, name), func(t *testing.T) {
					t.Parallel()
					p.wantRecovery(t)
				})
			}
		}
	}
}

// wantRecovery compares the fleet with one that sends each query once, and never to a dead backend.
func (p fleetPlan) wantRecovery(t *testing.T) {
	const allowed, staysCalm = 2 * time.Second, 500 * ms
	var ideal fleetOutcome
	for length := 1500 * ms; p.length == 0 || ideal.recovery()+staysCalm > p.length-faultAt; length *= 2 {
		p.length = faultAt + length
		ideal = p.run(true)
	}
	limit := ideal.recovery() + allowed
	p.length = faultAt + limit + staysCalm
	got := p.run(false)
	t.Logf("recovered in %v against %v, with %.3f messages a query; %d failed", got.recovery(), ideal.recovery(), got.load(), got.failed)
	if got.recovery() > limit || got.failed > 0 {
		t.Error("hedging has made it worse")
	}
}

func TestStallOfTwoSlowBackendsPasses(t *testing.T) {
	for _, load := range []float64{0.5, 0.75, 0.85} {
		got := fleetPlan{nodes: 20, backends: 2, rate: 50 * load, load: load, length: faultAt + 10*time.Second, fault: stallAll(100 * ms)}.run(false)
		t.Logf("at %.0f%%: load %.3f, p99 %v, %d failed", 100*load, got.load(), got.p99(), got.failed)
		if got.load() > 1.10 || got.p99() > 250*ms || got.failed > 0 {
			t.Error("want at most 1.10 messages a query, a p99 under 250 ms and no failure")
		}
	}
}
