package race

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/exchange"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Patience is the age at which a race counts as stalled, whatever its prospects.
const Patience = time.Second

// Of backups' answers longer than smallAnswer, a pool holds at most maxHeld bytes.
const (
	smallAnswer = 2048
	maxHeld     = 2 << 20
)

var (
	errNoUpstream = errors.New("no upstream is usable")
	errNoReply    = errors.New("no upstream replied in time")
)

// Manner is how a question is asked.
type Manner struct {
	// TCP starts over TCP.
	TCP bool
	// Client is as in [exchange.Request].
	Client netip.Addr
}

// Result is the end of a race.
type Result struct {
	// Answer is never nil. After a failure it is the most useful thing to tell
	// the client: a truncated reply, an upstream's response code, or SERVFAIL.
	Answer *wire.Answer
	// Backup marks an answer from other than the first ordered upstream.
	Backup bool
	// Err says why there is no good answer.
	Err error
}

type attempt struct {
	peer *peer
	sent time.Time
	tcp  bool
	// switched is set once it has changed protocol, which it may do once.
	switched bool
	edns     bool
	fresh    bool
	cancel   func()
	answer   *wire.Answer
}

type arrival struct {
	attempt int
	at      time.Time
	reply   []byte
	err     error
}

type race struct {
	*Pool
	key      wire.Key
	plan     *health.Race
	manner   Manner
	attempts []attempt
	failure  Result
	// holding is its part of [Pool.held].
	holding int

	// Each attempt has at most one arrival waiting, which bounds the inbox.
	inboxMu sync.Mutex
	inbox   []arrival
	arrived chan struct{}
}

// Ask races the upstreams for key. It calls stalled, at most once, when all of them
// are silent or failing or when [Patience] has run out, and goes on trying.
func (p *Pool) Ask(key wire.Key, manner Manner, stalled func()) Result {
	r := &race{Pool: p, key: key, manner: manner, arrived: make(chan struct{}, 1)}
	start := time.Now()
	if !r.begin(start) {
		return r.giveUp()
	}
	defer r.finish()
	patience := start.Add(Patience)
	timer := time.NewTimer(Patience)
	defer timer.Stop()

	for {
		r.collect()
		now := time.Now()
		step, changed := r.next(now)
		switch step.Action {
		case health.Accept:
			return r.accept(r.attempts[step.Attempt].answer, step.Backup)
		case health.GiveUp:
			return r.giveUp()
		case health.First, health.Hedge, health.Failover:
			r.count(step.Action, r.attempts[step.Attempt].peer)
			r.send(step.Attempt)
			continue
		case health.Wait:
		}

		if stalled != nil && (step.Stalled || !now.Before(patience)) {
			stalled()
			stalled = nil
		}
		if stalled != nil && patience.Before(step.Until) {
			step.Until = patience
		}
		timer.Reset(step.Until.Sub(now))
		select {
		case <-r.arrived:
		case <-timer.C:
		case <-changed:
		case <-p.ctx.Done():
			return r.giveUp()
		}
	}
}

// begin reports false if the pool is closed, and otherwise holds it open.
func (r *race) begin(now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ctx.Err() != nil {
		return false
	}
	r.workers.Add(1)
	r.plan = r.set.Start(string(r.key), now)
	return true
}

// next takes a step, and if that is to send, prepares the attempt.
func (r *race) next(now time.Time) (step health.Step, changed <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	step = r.plan.Next(now)
	if step.Probe {
		r.wakeProber()
	}
	if step.Action == health.First || step.Action == health.Hedge || step.Action == health.Failover {
		peer := r.use(step.To)
		// A server that is late over TCP may take only UDP.
		again := slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.peer == peer })
		r.attempts = append(r.attempts, attempt{peer: peer, tcp: r.ForceTCP || r.manner.TCP && !again, edns: true, fresh: again})
	}
	return step, r.changed
}

func (r *race) send(i int) {
	a := &r.attempts[i]
	a.sent = time.Now()
	a.cancel = a.peer.Send(exchange.Request{
		Msg: r.key.Request(a.edns), TCP: a.tcp, Fresh: a.fresh, Client: r.manner.Client,
		Done: func(reply []byte, err error) {
			r.inboxMu.Lock()
			r.inbox = append(r.inbox, arrival{attempt: i, at: time.Now(), reply: reply, err: err})
			r.inboxMu.Unlock()
			select {
			case r.arrived <- struct{}{}:
			default:
			}
		},
	})
}

// collect passes everything that has arrived to the plan.
func (r *race) collect() {
	r.inboxMu.Lock()
	arrivals := r.inbox
	r.inbox = nil
	r.inboxMu.Unlock()
	for _, in := range arrivals {
		a := &r.attempts[in.attempt]
		if in.err != nil && a.tcp && !a.switched && !r.ForceTCP {
			// The server may take only UDP, and the plan has learnt nothing yet.
			a.tcp, a.switched = false, true
			a.cancel()
		} else {
			outcome := r.judge(a, in)
			a.cancel() // only now, which bounds the large replies that are being parsed
			r.mu.Lock()
			r.plan.Record(in.attempt, outcome, in.at)
			r.mu.Unlock()
			if outcome != health.Continuing {
				continue
			}
		}
		a.peer.retries.Inc()
		r.send(in.attempt)
	}
}

// judge reads a reply. For Continuing, it has changed how a is to be sent.
func (r *race) judge(a *attempt, in arrival) health.Outcome {
	if in.err != nil {
		r.noteFailure(nil, in.err)
		return health.Unreachable
	}
	r.Metrics.observe(a.peer, wire.Rcode(in.reply), in.at.Sub(a.sent))
	if wire.Rcode(in.reply) == dns.RcodeFormatError && a.edns {
		a.edns = false
		return health.Continuing
	}

	answer, err := wire.NewAnswer(r.key, in.reply)
	truncated := wire.Truncated(in.reply)
	switch {
	case truncated:
		r.noteFailure(answer, fmt.Errorf("%v sent a truncated reply", a.peer.addr))
	case err != nil:
		// Over UDP this may be a long reply that was cut without TC being set.
		a.peer.malformed.Inc()
		r.noteFailure(nil, fmt.Errorf("%v sent a malformed reply: %w", a.peer.addr, err))
	case answer.Kind == wire.Failure:
		r.noteFailure(answer, fmt.Errorf("%v answered %s", a.peer.addr, failureName(wire.Rcode(in.reply))))
		return health.Failed
	case !r.hold(a.peer, answer):
		r.noteFailure(nil, fmt.Errorf("%v is a backup, and too many large answers are waiting for an earlier server", a.peer.addr))
		return health.Failed
	default:
		a.answer = answer
		return health.Answered
	}
	if a.tcp || a.switched {
		return health.Failed
	}
	a.tcp, a.switched = true, true
	return health.Continuing
}

// hold accounts for an answer that may have to wait for a better one. It reports
// false if the answer is large, would have to wait, and has no room.
func (r *race) hold(from *peer, answer *wire.Answer) bool {
	size := answer.Size()
	if size <= smallAnswer {
		return true
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.ordered && r.held+size > maxHeld {
		all := r.set.Statuses()
		if first := slices.IndexFunc(all, func(s health.Status) bool { return s.State < health.Down }); first >= 0 && all[first].Addr != from.addr {
			return false
		}
	}
	r.held, r.holding = r.held+size, r.holding+size
	return true
}

func failureName(rcode int) string {
	if rcode == dns.RcodeSuccess {
		return "without recursing, or with an extended error code"
	}
	return wire.RcodeName(rcode)
}

// noteFailure keeps the latest cause, and the best reply to pass on: part of an
// answer beats a response code.
func (r *race) noteFailure(answer *wire.Answer, err error) {
	r.failure.Err = err
	if held := r.failure.Answer; answer != nil && (held == nil || held.Kind != wire.Partial) {
		r.failure.Answer = answer
	}
}

func (r *race) accept(answer *wire.Answer, backup bool) Result {
	// Even part of an answer shows that a backup's denial is wrong.
	if part := r.failure.Answer; backup && answer.Kind != wire.Success && part != nil && part.Kind == wire.Partial && part.Rcode() == dns.RcodeSuccess {
		return r.failure
	}
	return Result{Answer: answer, Backup: backup}
}

func (r *race) giveUp() Result {
	if r.failure.Answer == nil {
		r.failure.Answer = wire.NewFailure(r.key, dns.RcodeServerFailure)
	}
	if len(r.attempts) == 0 {
		r.failure.Err = errNoUpstream
	} else if r.failure.Err == nil {
		r.failure.Err = errNoReply
	}
	return r.failure
}

func (r *race) finish() {
	defer r.workers.Done()
	for _, a := range r.attempts {
		a.cancel()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.held -= r.holding
	for _, a := range r.attempts {
		r.release(a.peer)
	}
}
