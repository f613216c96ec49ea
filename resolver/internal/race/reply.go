package race

import (
	"errors"
	"fmt"
	"slices"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/resolver/internal/burst"
	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// Of backups' answers longer than smallAnswer, a pool holds at most maxHeld bytes.
const (
	smallAnswer = 2048
	maxHeld     = 2 << 20
)

var (
	errNoUpstream = errors.New("no upstream is usable")
	// Corefiles match the last words in `errors { consolidate }`.
	errNoReply = errors.New("no upstream replied in time: i/o timeout")
)

// Codes is a set of the response codes that fit in a header, and of NoData.
type Codes uint32

// NoData is NOERROR with an empty answer section.
const NoData Codes = 1 << 16

// CodesOf returns the set of rcodes.
func CodesOf(rcodes ...int) (set Codes) {
	for _, rcode := range rcodes {
		if 0 <= rcode && rcode < 16 {
			set |= 1 << rcode
		}
	}
	return set
}

func codesIn(reply []byte) Codes {
	if wire.Rcode(reply) == dns.RcodeSuccess && reply[6]|reply[7] == 0 && !wire.Truncated(reply) {
		return CodesOf(dns.RcodeSuccess) | NoData
	}
	return CodesOf(wire.Rcode(reply))
}

// read passes an arrival to the plan, or asks the same upstream another way.
func (r *race) read(in arrival, b *burst.Burst) {
	a := &r.attempts[in.attempt]
	r.traceArrival(a, in)
	outcome, why := r.judge(a, in)
	a.cancel() // only now, which bounds the large replies that are being parsed
	a.cancel = func() {}

	r.mu.Lock()
	// An error that leads to UDP has taught us nothing yet.
	if in.err == nil || outcome != health.Continuing {
		r.noteFault(a.peer, in.err)
		r.plan.Record(in.attempt, outcome, in.at)
	}
	if outcome == health.Continuing {
		a.peer.counts.Retries++
	} else if outcome != health.Answered {
		a.peer.counts.Failures++
	}
	r.mu.Unlock()

	if outcome == health.Continuing {
		a.peer.retries.Inc()
		r.trace(health.Event{Kind: health.EventRetry, Why: why}, a)
		a.send(r.key, r.now(), b)
	}
}

// judge reads a reply. For Continuing, it has changed how a is to be sent, and says why.
func (r *race) judge(a *attempt, in arrival) (_ health.Outcome, why string) {
	if in.err != nil {
		if a.TCP && a.TLS == nil && !a.switched && !r.ForceTCP {
			a.TCP, a.switched = false, true
			return health.Continuing, "TCP failed, and the server may take only UDP"
		}
		r.noteFailure(Result{Err: in.err})
		return health.Unreachable, ""
	}
	rcode := wire.Rcode(in.reply)
	r.Metrics.observe(a.peer, rcode, in.at.Sub(a.sent))
	if rcode == dns.RcodeFormatError && a.edns {
		a.edns = false
		return health.Continuing, "the server may not know EDNS"
	}

	answer, err := r.Parse(r.key, in.reply)
	result := Result{Answer: answer, Codes: codesIn(in.reply)}
	switch {
	case wire.Truncated(in.reply):
		result.Err, why = fmt.Errorf("%v sent a truncated reply", a.peer.addr), "the reply was truncated"
	case err != nil:
		// Over UDP this may be a long reply that was cut without TC being set.
		a.peer.malformed.Inc()
		result, why = Result{Err: fmt.Errorf("%v sent a malformed reply: %w", a.peer.addr, err)}, "the reply was malformed"
	case answer.Kind == wire.Failure:
		result.Err = fmt.Errorf("%v answered %s", a.peer.addr, failureName(rcode))
	case result.Codes&r.manner.Failover != 0:
		r.reserve, a.passed = result, true
		return health.Failed, ""
	case !r.hold(a.peer, answer):
		result = Result{Err: fmt.Errorf("%v is a backup, and too many large answers are waiting for an earlier server", a.peer.addr)}
	default:
		a.result = result
		return health.Answered, ""
	}
	r.noteFailure(result)
	if why == "" || a.TCP || a.switched {
		return health.Failed, ""
	}
	a.TCP, a.switched = true, true
	return health.Continuing, why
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
func (r *race) noteFailure(latest Result) {
	if held := r.failure.Answer; latest.Answer != nil && (held == nil || held.Kind != wire.Partial) {
		r.failure = latest
	}
	r.failure.Err = latest.Err
}

// hasPart reports whether a truncated reply has shown that the name exists.
func (r *race) hasPart() bool {
	part := r.failure.Answer
	return part != nil && part.Kind == wire.Partial && part.Rcode() == dns.RcodeSuccess
}

// accept needs the pool's mutex, as does giveUp.
func (r *race) accept(winner *attempt, backup bool) Result {
	result := winner.result
	result.Backup = backup && (r.reserve.Answer == nil || !r.allPassed(winner.peer))
	if result.Backup && result.Answer.Kind != wire.Success && r.hasPart() {
		return r.failure
	}
	winner.peer.counts.Wins++
	return result
}

func (r *race) giveUp() Result {
	if r.reserve.Answer != nil && !r.hasPart() {
		r.reserve.Backup = !r.allPassed(nil)
		return r.reserve
	}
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

// allPassed reports whether every usable upstream before end, or every one if end
// is nil, has given a reply that is one of [Manner.Failover].
func (r *race) allPassed(end *peer) bool {
	for _, s := range r.set.Statuses() {
		if end != nil && s.Addr == end.addr {
			break
		}
		if s.State != health.Looping && !slices.ContainsFunc(r.attempts, func(a attempt) bool { return a.passed && a.peer.addr == s.Addr }) {
			return false
		}
	}
	return true
}
