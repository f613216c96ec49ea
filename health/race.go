package health

import (
	"net/netip"
	"slices"
	"time"
)

// Deadline is how long a race lasts at most. It ends inside the 5 s after which
// stub resolvers give up on a server.
const Deadline = 4400 * time.Millisecond

const (
	// holdLimit is how long a backup's answer waits for a live, earlier server.
	holdLimit   = 3 * time.Second
	maxAttempts = 24
	// soleTries is how many network errors the only upstream is allowed. It may
	// be a ClusterIP, behind which the next socket finds another backend.
	soleTries = 3
)

// retransmissions are the ages at which a query is sent again whatever the budget.
var retransmissions = [...]time.Duration{500 * time.Millisecond, 2 * time.Second}

// Action is what the caller of [Race.Next] must do.
type Action uint8

// The actions. First, Hedge and Failover all mean: send the query to Step.To.
const (
	Wait     Action = iota // until a reply, a change in the set, or Step.Until
	First                  // the first attempt
	Hedge                  // earlier attempts are late, but may yet be answered
	Failover               // earlier attempts failed, or their server is down
	Accept                 // the race is won by the answer to Step.Attempt
	GiveUp                 // no good answer will come in time
)

// Step is one instruction from [Race.Next].
type Step struct {
	Action Action
	// Attempt numbers the query to send, or the one whose answer won, from 0.
	Attempt int
	To      netip.AddrPort
	Until   time.Time
	// Backup marks an accepted answer from other than the first ordered server.
	Backup bool
	// Stalled means that every upstream has failed this query, or has been silent
	// for longer than a pause.
	Stalled bool
	// Probe means that [Set.Probes] may have new work.
	Probe bool
}

// Outcome is what became of an attempt.
type Outcome uint8

// The outcomes.
const (
	// Continuing is a reply that makes the caller ask the same server another
	// way, as truncation does. The attempt stays open.
	Continuing  Outcome = iota
	Answered            // a good answer, which may be a denial
	Failed              // SERVFAIL, REFUSED and the like
	Unreachable         // a network error
)

type attempt struct {
	srv     *server
	epoch   int
	sent    time.Time
	lateAt  time.Time
	late    bool
	outcome Outcome
}

func (a *attempt) open() bool { return a.outcome == Continuing }

// Race decides where and when one query is sent, and which answer wins.
type Race struct {
	set      *Set
	question string
	start    time.Time
	attempts []attempt
	// best is the attempt with the best answer so far, or -1.
	best int

	hedgeAt     time.Time
	hedgeGap    time.Duration
	hedges      int // those that fell due, whether or not the budget allowed them
	retransmits int
	moveOn      bool // an attempt has failed since the last was sent
	probe       bool
}

// Start begins the race for a question, whose encoding is up to the caller.
func (s *Set) Start(question string, now time.Time) *Race {
	r := &Race{set: s}
	r.Restart(question, now)
	return r
}

// Restart is [Set.Start] in the memory of a race that is over.
func (r *Race) Restart(question string, now time.Time) {
	r.set.budget = min(r.set.budget+1, hedgeBurst)
	*r = Race{set: r.set, question: question, start: now, attempts: r.attempts[:0], best: -1}
}

// Record reports the outcome of an attempt. Call [Race.Next] afterwards.
func (r *Race) Record(attempt int, outcome Outcome, now time.Time) {
	a := &r.attempts[attempt]
	a.outcome = outcome
	r.moveOn = r.moveOn || outcome == Failed || outcome == Unreachable
	srv, rtt := a.srv, now.Sub(a.sent)
	if outcome == Unreachable {
		srv.late(a.sent)
		r.probe = true
		return
	}
	timely := rtt <= r.set.wait(srv)
	if outcome == Answered {
		if srv.RTT == 0 || rtt < srv.RTT {
			timely = true
			srv.setRTT(rtt)
		}
		if timely && attempt > 0 && len(r.set.servers) == 1 && r.attempts[0].open() {
			r.set.refund(attempt, now)
		}
		r.probe = r.set.learn(srv, r.question, timely) || r.probe
		if r.best < 0 || r.set.ordered && r.position(srv) < r.position(r.attempts[r.best].srv) {
			r.best = attempt
		}
	}
	srv.replied(a.sent)
	if timely {
		srv.alive()
	}
	r.set.judge()
}

// Next returns what to do now. Call it again at once unless it says to Wait, and
// never after Accept or GiveUp.
func (r *Race) Next(now time.Time) Step {
	r.markLate(now)
	step := r.decide(now)
	step.Probe, r.probe = r.probe, false
	return step
}

func (r *Race) markLate(now time.Time) {
	for i := range r.attempts {
		if a := &r.attempts[i]; a.open() && !a.late && !now.Before(a.lateAt) {
			a.late, r.probe = true, true
			a.srv.late(a.sent)
			r.set.judge()
		}
	}
}

func (r *Race) decide(now time.Time) Step {
	age := now.Sub(r.start)
	if r.best >= 0 && (age >= holdLimit || !r.outranked()) {
		return r.accept()
	}
	if age >= Deadline {
		return Step{Action: GiveUp}
	}
	if len(r.attempts) == 0 {
		if srv := r.set.first(); srv != nil {
			r.probe = r.set.offer(r.question, srv)
			return r.send(First, srv, now)
		}
		return Step{Action: GiveUp}
	}

	next := r.pick()
	stalled := r.best < 0 && (next == nil || !next.answering()) && !r.awaitsPause(now)
	if next != nil && r.mustMove(next) {
		return r.send(Failover, next, now)
	}
	if stalled && r.failed() && !r.expecting() {
		return Step{Action: GiveUp}
	}
	if srv := r.hedge(next, now); srv != nil {
		return r.send(Hedge, srv, now)
	}
	return Step{Action: Wait, Until: r.wakeAt(now), Stalled: stalled}
}

// mustMove reports whether next is to be asked at once and outside the budget.
func (r *Race) mustMove(next *server) bool {
	if !next.answering() {
		// Before a failure is passed on, even the silent get one chance.
		return r.failed() && r.asked(next) == 0 || !slices.ContainsFunc(r.attempts, func(a attempt) bool {
			return a.open() && a.srv.State <= Down
		})
	}
	return !r.inProgress() || r.moveOn && r.asked(next) == 0
}

// hedge returns the server to send a further copy to now, if any.
func (r *Race) hedge(next *server, now time.Time) *server {
	if r.retransmits < len(retransmissions) && now.Sub(r.start) >= retransmissions[r.retransmits] {
		r.retransmits++
		// On a slow path the only attempt may not be late yet.
		if r.attempts[0].late || len(r.attempts) > 1 {
			if r.retransmits == len(retransmissions) {
				return r.lastResort(next)
			}
			return r.pick()
		}
	}
	if now.Before(r.hedgeAt) {
		return nil
	}
	r.hedges++
	if next != nil && r.set.spend(r.hedges == 1) {
		return next
	}
	r.hedgeGap *= 2
	r.hedgeAt = now.Add(r.hedgeGap)
	return nil
}

func (r *Race) send(action Action, srv *server, now time.Time) Step {
	r.hedgeGap = srv.delay() << r.asked(srv)
	r.hedgeAt = now.Add(r.hedgeGap)
	r.moveOn = false
	patience := srv.delay()
	if r.set.ordered && srv.State == Suspect && srv.misses >= missesForDown {
		// Being late is all that it lacks to be down, and it may only be ignoring probes.
		patience = max(patience, missesForDown*minOrderedWait)
	}
	r.attempts = append(r.attempts, attempt{srv: srv, epoch: srv.epoch, sent: now, lateAt: now.Add(patience)})
	return Step{Action: action, Attempt: len(r.attempts) - 1, To: srv.Addr}
}

func (r *Race) accept() Step {
	winner := r.attempts[r.best].srv
	winner.won()
	for _, a := range r.attempts[:r.best] {
		if a.srv != winner {
			a.srv.lost()
		}
	}
	return Step{Action: Accept, Attempt: r.best, To: winner.Addr, Backup: r.set.isBackup(winner)}
}

func (r *Race) wakeAt(now time.Time) time.Time {
	at := r.start.Add(Deadline)
	sooner := func(t time.Time) {
		if t.Before(at) {
			at = t
		}
	}
	sooner(r.hedgeAt)
	if r.best >= 0 {
		sooner(r.start.Add(holdLimit))
	}
	if r.retransmits < len(retransmissions) {
		sooner(r.start.Add(retransmissions[r.retransmits]))
	}
	for _, a := range r.attempts {
		if a.open() && !a.late {
			sooner(a.lateAt)
		}
		if a.open() && a.srv.pausing(now) {
			sooner(a.srv.pauseEnd())
		}
	}
	return at
}

// inProgress reports whether an attempt that could still win is with a server
// that has been answering ever since it was sent.
func (r *Race) inProgress() bool {
	return slices.ContainsFunc(r.attempts, func(a attempt) bool {
		return a.open() && a.srv.answering() && a.epoch == a.srv.epoch && r.couldWin(a.srv)
	})
}

// awaitsPause reports whether an open attempt is with a server that may only have paused.
func (r *Race) awaitsPause(now time.Time) bool {
	return slices.ContainsFunc(r.attempts, func(a attempt) bool {
		return a.open() && a.srv.pausing(now) && !r.exhausted(a.srv)
	})
}

// expecting reports whether an open attempt is with a live server or not yet late.
func (r *Race) expecting() bool {
	return slices.ContainsFunc(r.attempts, func(a attempt) bool {
		return a.open() && (!a.late || a.srv.answering() && !r.exhausted(a.srv))
	})
}

// failed reports whether any attempt has failed, or nobody is left to ask.
func (r *Race) failed() bool {
	return r.set.primary() == nil || slices.ContainsFunc(r.attempts, func(a attempt) bool {
		return a.outcome == Failed || a.outcome == Unreachable
	})
}
