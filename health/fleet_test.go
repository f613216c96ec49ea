package health_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/keeldns/keeldns/health"
)

// This file is a simulation of many nodes that run the real policy against the same
// backends, in virtual time. The backends serve one message at a time, in turn.

const (
	ms = time.Millisecond
	// backendsPerNode is how many of a Service's backends the node agent chooses.
	backendsPerNode = 4
	// longestQueue is the work that a backend holds before it drops messages.
	longestQueue = time.Second
	pathDelay    = 200 * time.Microsecond
	// slice is the resolution with which the backends' queues are watched.
	slice = 50 * ms
)

// fleetPlan describes a fleet and its traffic.
type fleetPlan struct {
	nodes, backends int
	// rate is each node's misses a second, and load the share of the backends' time that they take.
	rate, load float64
	// outside is the share of names that wait another 20 to 200 ms for a server beyond.
	outside float64
	length  time.Duration
	// fault is called at faultAt.
	fault func(*fleet)
}

const faultAt = 500 * ms

type backend struct {
	addr netip.AddrPort
	// busyUntil is when it will have served what it holds.
	busyUntil time.Duration
	dead      bool
}

type fleet struct {
	fleetPlan
	// ideal nodes send each query once, and know at once when a backend is dead.
	ideal bool
	// Both kinds of fleet draw the same queries.
	rng      *rand.Rand
	now      time.Duration
	events   events
	service  time.Duration
	servers  []*backend
	byAddr   map[netip.AddrPort]*backend
	outcomes fleetOutcome
}

type fleetOutcome struct {
	// These count from the fault on. Messages are those that live backends got.
	queries, messages, failed int
	took                      []time.Duration
	// waits has the backends' mean queue at the end of each slice.
	waits []time.Duration
}

type node struct {
	*fleet
	set      *health.Set
	backends []*backend
	turn     int
	lookups  []*lookup
	probeAt  time.Duration
	hurry    bool
}

type lookup struct {
	race         *health.Race
	start, extra time.Duration
	wakeAt       time.Duration
	over         bool
}

var epoch = time.Unix(1e9, 0)

func (f *fleet) clock() time.Time { return epoch.Add(f.now) }

func (f *fleet) at(when time.Duration, do func()) { f.events.push(event{when, do}) }

func (p fleetPlan) run(ideal bool) fleetOutcome {
	f := &fleet{fleetPlan: p, ideal: ideal, rng: rand.New(rand.NewPCG(1, 2)), byAddr: make(map[netip.AddrPort]*backend)}
	f.service = time.Duration(float64(time.Second) * p.load * float64(p.backends) / (p.rate * float64(p.nodes)))
	for i := range p.backends {
		b := &backend{addr: netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(i)}), 53)}
		f.servers = append(f.servers, b)
		f.byAddr[b.addr] = b
	}
	for i := range p.nodes {
		f.newNode(i).start()
	}
	f.at(faultAt, func() { p.fault(f) })
	f.at(faultAt, f.watchQueues)
	for len(f.events) > 0 && f.now < p.length+health.Deadline {
		next := f.events.pop()
		f.now = next.at
		next.do()
	}
	return f.outcomes
}

func (f *fleet) watchQueues() {
	var sum, live time.Duration
	for _, b := range f.servers {
		if !b.dead {
			sum += max(b.busyUntil-f.now, 0)
			live++
		}
	}
	f.outcomes.waits = append(f.outcomes.waits, sum/live)
	if f.now+slice < f.length {
		f.at(f.now+slice, f.watchQueues)
	}
}

// send calls replied when the reply is back, unless there is none.
func (f *fleet) send(b *backend, extra time.Duration, replied func()) {
	if b.dead {
		return
	}
	if f.now >= faultAt {
		f.outcomes.messages++
	}
	if b.busyUntil-f.now > longestQueue {
		return
	}
	b.busyUntil = max(b.busyUntil, f.now) + f.service
	f.at(b.busyUntil+extra+pathDelay, func() {
		if !b.dead {
			replied()
		}
	})
}

// newNode spreads the nodes evenly over the backends, in varied company.
func (f *fleet) newNode(i int) *node {
	n := &node{fleet: f, turn: i / len(f.servers), probeAt: -1}
	n.set = health.NewSet(func(_, _ health.Status) { n.hurry = true })
	order := rand.New(rand.NewPCG(uint64(i/len(f.servers)), 0)).Perm(len(f.servers))
	for k := range min(backendsPerNode, len(f.servers)) {
		n.backends = append(n.backends, f.servers[order[(i+k)%len(order)]])
	}
	return n
}

func (n *node) start() {
	if !n.ideal {
		n.warmUp()
	}
	n.planQuery()
}

// warmUp gives the node a past. Real nodes start at different times, so what they send
// while they learn meets no queue.
func (n *node) warmUp() {
	var upstreams []health.Upstream
	for _, b := range n.backends {
		upstreams = append(upstreams, health.Upstream{Addr: b.addr})
	}
	n.set.Update(upstreams, false)
	rtt := n.service + pathDelay
	now := epoch.Add(-20 * time.Second)
	first, _ := n.set.Probes(now)
	for _, p := range first {
		n.set.ProbeAnswered(p, now.Add(rtt))
	}
	rng := rand.New(rand.NewPCG(uint64(n.turn), uint64(n.backends[0].addr.Addr().As4()[3])))
	for range int(n.outside*60) + rng.IntN(backendsPerNode) {
		race := n.set.Start(health.Question{Class: health.Outside}, now)
		race.Next(now)
		now = now.Add(rtt + outsideDelay(rng))
		race.Record(0, health.Answered, now)
		race.Next(now)
	}
}

func outsideDelay(rng *rand.Rand) time.Duration {
	return 20*ms + time.Duration(rng.Int64N(int64(180*ms)))
}

func (n *node) planQuery() {
	next := n.now + time.Duration(n.rng.ExpFloat64()/n.rate*float64(time.Second))
	if next < n.length {
		n.at(next, n.query)
	}
}

func (n *node) query() {
	n.planQuery()
	l := &lookup{start: n.now}
	q := health.Question{Key: strconv.Itoa(int(n.now)), Class: health.Cluster}
	if n.rng.Float64() < n.outside {
		l.extra = outsideDelay(n.rng)
		q.Class = health.Outside
	}
	if n.now >= faultAt {
		n.outcomes.queries++
		n.outcomes.failed++
	}
	if n.ideal {
		n.send(n.nextLive(), l.extra, func() { n.answered(l) })
		return
	}
	l.race = n.set.Start(q, n.clock())
	n.lookups = append(n.lookups, l)
	n.advance(l)
}

func (n *node) nextLive() *backend {
	for {
		n.turn++
		if b := n.backends[n.turn%len(n.backends)]; !b.dead {
			return b
		}
	}
}

func (n *node) answered(l *lookup) {
	if l.start >= faultAt {
		n.outcomes.failed--
		n.outcomes.took = append(n.outcomes.took, n.now-l.start-l.extra)
	}
}

// advance does what the race says until it has to wait.
func (n *node) advance(l *lookup) {
	for !l.over {
		step := l.race.Next(n.clock())
		if step.Probe {
			n.planProbe(n.now)
		}
		switch step.Action {
		case health.First, health.Hedge, health.Failover:
			n.send(n.byAddr[step.To], l.extra, func() { n.replied(l, step.Attempt) })
		case health.Accept, health.GiveUp:
			l.over = true
			n.lookups = slices.DeleteFunc(n.lookups, func(other *lookup) bool { return other == l })
			if step.Action == health.Accept {
				n.answered(l)
			}
		case health.Wait:
			n.wake(l, step.Until.Sub(epoch))
			return
		}
	}
}

func (n *node) wake(l *lookup, at time.Duration) {
	l.wakeAt = at
	n.at(at, func() {
		if l.wakeAt == at {
			n.advance(l)
		}
	})
}

func (n *node) replied(l *lookup, attempt int) {
	if !l.over {
		l.race.Record(attempt, health.Answered, n.clock())
		n.advance(l)
		n.followChange()
	}
}

// followChange moves on every lookup, and the probes, if a backend's state has changed.
func (n *node) followChange() {
	if !n.hurry {
		return
	}
	n.hurry = false
	n.planProbe(n.now)
	for _, l := range n.lookups {
		n.wake(l, n.now)
	}
}

func (n *node) planProbe(at time.Duration) {
	if n.probeAt >= n.now && n.probeAt <= at {
		return
	}
	n.probeAt = at
	n.at(at, func() {
		if n.probeAt == at {
			n.probe()
		}
	})
}

func (n *node) probe() {
	n.probeAt = -1
	due, next := n.set.Probes(n.clock())
	for _, p := range due {
		n.send(n.byAddr[p.To], 0, func() {
			n.set.ProbeAnswered(p, n.clock())
			n.planProbe(n.now)
		})
	}
	if !next.IsZero() && n.now < n.length {
		n.planProbe(next.Sub(epoch))
	}
	n.followChange()
}

type event struct {
	at time.Duration
	do func()
}

// events is a binary heap, soonest first. container/heap would double the time of the tests.
type events []event

func (h *events) push(e event) {
	*h = append(*h, e)
	all := *h
	i := len(all) - 1
	for ; i > 0 && e.at < all[(i-1)/2].at; i = (i - 1) / 2 {
		all[i] = all[(i-1)/2]
	}
	all[i] = e
}

func (h *events) pop() event {
	all := *h
	first := all[0]
	last := len(all) - 1
	moved := all[last]
	i := 0
	for child := 1; child < last; child = 2*i + 1 {
		if child+1 < last && all[child+1].at < all[child].at {
			child++
		}
		if moved.at <= all[child].at {
			break
		}
		all[i] = all[child]
		i = child
	}
	all[i] = moved
	*h = all[:last]
	return first
}
