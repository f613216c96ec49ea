package race

import (
	"net/netip"
	"slices"
	"time"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/burst"
	"github.com/keeldns/keeldns/resolver/internal/exchange"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Patience is the age at which a race counts as stalled, whatever its prospects.
const Patience = time.Second

// Manner is how a question is asked.
type Manner struct {
	// TCP starts over TCP.
	TCP bool
	// Client is as in [exchange.Request].
	Client netip.Addr
	// Failover lists good replies that count only if no upstream has another.
	Failover Codes
	// Patience, unless 0, replaces [Patience].
	Patience time.Duration
	// Trace, unless nil, is told each event, in order. It must not block.
	Trace func(health.Event)
}

// Result is the end of a race.
type Result struct {
	// Answer is never nil. After a failure it is the most useful thing to tell
	// the client: a truncated reply, an upstream's response code, or SERVFAIL.
	Answer *wire.Answer
	// Codes describes the reply behind Answer, and is 0 if there was none.
	Codes Codes
	// Backup marks an answer that an upstream with more say might have disputed.
	Backup bool
	// Err says why there is no good answer.
	Err error
}

// Asker hears how a race goes. Its methods are called one at a time, with no lock
// held, and never by the goroutine that is in [Pool.Start]. They must not block.
type Asker interface {
	// Stalled is called at most once, when all upstreams are silent or failing or
	// patience has run out. The race goes on.
	Stalled()
	// Landed is called once, and last.
	Landed(Result, *burst.Burst)
}

type attempt struct {
	exchange.Request
	peer *peer
	sent time.Time
	// switched is set once it has changed protocol, which it may do once.
	switched bool
	edns     bool
	// passed is set if its reply was one of [Manner.Failover].
	passed bool
	// held is set once the trace has said that its answer is waiting.
	held   bool
	cancel func()
	result Result
}

type arrival struct {
	attempt int
	at      time.Time
	reply   []byte
	err     error
}

// A race has no goroutine. Between events it rests on the pool's agenda. Whoever
// takes it off, with a reply or because its time has come, runs it until it rests
// again or lands, and has the use of its fields meanwhile.
type race struct {
	*Pool
	key      wire.Key
	manner   Manner
	asker    Asker
	plan     *health.Race
	attempts []attempt
	first    [1]attempt // most races need no more
	// stallAt is zero once the asker has been told.
	stallAt time.Time
	failure Result
	// reserve is the latest reply that was one of [Manner.Failover].
	reserve Result
	// holding is its part of [Pool.held].
	holding int

	// These are guarded by the pool's mutex.
	appointment
	landed bool
	// inbox has what arrived while it was being run: one for each attempt at most.
	inbox []arrival
}

// move is what a race does next.
type move struct {
	kind moveKind
	step health.Step
}

type moveKind uint8

const (
	rest moveKind = iota
	send
	collect
	stall
	land
)

// Start races the upstreams for key. The first attempt may wait for b to end.
func (p *Pool) Start(key wire.Key, manner Manner, asker Asker, b *burst.Burst) {
	r := &race{Pool: p, key: key, manner: manner, asker: asker}
	r.attempts = r.first[:0]
	now := time.Now()
	if !r.begin(now) {
		go asker.Landed(r.giveUp(), nil)
		return
	}
	m := r.next(now)
	if m.kind == send {
		r.launch(m.step, now, b)
		m = r.next(now)
	}
	if m.kind != rest {
		go r.run(m, nil)
	}
}

// Ask is Start for a caller that can wait. stalled may be nil.
func (p *Pool) Ask(key wire.Key, manner Manner, stalled func()) Result {
	w := waiter{stalled, make(chan Result, 1)}
	p.Start(key, manner, w, nil)
	return <-w.result
}

type waiter struct {
	stalled func()
	result  chan Result
}

func (w waiter) Landed(result Result, _ *burst.Burst) { w.result <- result }

func (w waiter) Stalled() {
	if w.stalled != nil {
		w.stalled()
	}
}

// begin reports false if the pool is closed, and otherwise holds it open.
func (r *race) begin(now time.Time) bool {
	r.stallAt = now.Add(Patience)
	if r.manner.Patience > 0 {
		r.stallAt = now.Add(r.manner.Patience)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return false
	}
	r.workers.Add(1)
	r.plan = r.set.Start(string(r.key), now)
	return true
}

// run makes m and the moves after it.
func (r *race) run(m move, b *burst.Burst) {
	for ; ; m = r.next(time.Now()) {
		switch m.kind {
		case rest:
			return
		case send:
			r.launch(m.step, time.Now(), b)
		case collect:
			for _, in := range r.takeInbox() {
				r.read(in, b)
			}
		case stall:
			r.stallAt = time.Time{}
			r.traceStall(m.step)
			r.asker.Stalled()
		case land:
			r.land(m.step, b)
			return
		}
	}
}

// next decides on a move. After rest, the race is no longer the caller's.
func (r *race) next(now time.Time) move {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return move{land, health.Step{Action: health.GiveUp}}
	case len(r.inbox) > 0:
		return move{kind: collect}
	}
	step := r.plan.Next(now)
	if step.Probe {
		r.wakeProber()
	}
	switch step.Action {
	case health.Accept, health.GiveUp:
		return move{land, step}
	case health.First, health.Hedge, health.Failover:
		r.prepare(step)
		return move{send, step}
	case health.Wait:
	}
	if !r.stallAt.IsZero() {
		if step.Stalled || !now.Before(r.stallAt) {
			return move{stall, step}
		}
		if r.stallAt.Before(step.Until) {
			step.Until = r.stallAt
		}
	}
	r.traceHold()
	r.agenda.add(r, step.Until)
	return move{kind: rest}
}

// prepare adds the attempt that step asks for. It needs the pool's mutex.
func (r *race) prepare(step health.Step) {
	peer := r.use(step.To)
	r.count(step.Action, peer)
	// A server that is late over TCP may take only UDP.
	again := slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.peer == peer })
	r.attempts = append(r.attempts, attempt{peer: peer, edns: true, Request: exchange.Request{
		TCP: r.ForceTCP || peer.tls != nil || r.manner.TCP && !again, TLS: peer.tls, Fresh: again, Client: r.manner.Client,
		Done: func(reply []byte, err error, b *burst.Burst) {
			r.arrive(arrival{attempt: step.Attempt, at: time.Now(), reply: reply, err: err}, b)
		},
	}})
}

func (r *race) launch(step health.Step, now time.Time, b *burst.Burst) {
	r.traceSend(step)
	r.attempts[step.Attempt].send(r.key, now, b)
}

func (a *attempt) send(key wire.Key, now time.Time, b *burst.Burst) {
	a.sent, a.Msg = now, key.Request(a.edns)
	a.cancel = a.peer.Send(a.Request, b)
}

// arrive runs the race, or leaves the arrival for whoever is running it.
func (r *race) arrive(in arrival, b *burst.Burst) {
	r.mu.Lock()
	ours := r.agenda.remove(r)
	if !ours && !r.landed {
		in.reply = slices.Clone(in.reply)
		r.inbox = append(r.inbox, in)
	}
	r.mu.Unlock()
	if ours {
		r.read(in, b)
		r.run(r.next(in.at), b)
	}
}

func (r *race) takeInbox() []arrival {
	r.mu.Lock()
	defer r.mu.Unlock()
	arrivals := r.inbox
	r.inbox = nil
	return arrivals
}

func (r *race) land(step health.Step, b *burst.Burst) {
	defer r.workers.Done()
	for i := range r.attempts {
		r.attempts[i].cancel()
	}
	r.mu.Lock()
	var result Result
	if step.Action == health.Accept {
		result = r.accept(&r.attempts[step.Attempt], step.Backup)
	} else {
		result = r.giveUp()
	}
	r.landed = true
	r.held -= r.holding
	for i := range r.attempts {
		r.release(r.attempts[i].peer)
	}
	r.mu.Unlock()
	r.traceEnd(step, result)
	r.asker.Landed(result, b)
}
