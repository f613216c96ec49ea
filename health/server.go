package health

import (
	"fmt"
	"time"
)

const (
	minDelay     = 10 * time.Millisecond
	unknownDelay = 25 * time.Millisecond
	maxDelay     = 3 * time.Second
	// minOrderedWait stretches the verdict on an ordered server to 60 ms, since
	// wrongly calling it silent lets a backup's different answer through.
	minOrderedWait = 20 * time.Millisecond
	// probeRest keeps a stream of slow names from becoming a stream of probes.
	probeRest     = 25 * time.Millisecond
	maxProbeGap   = time.Second
	missesForDown = 3
	// longestPause is how long a healthy server may be silent, as when it is throttled.
	// One that is down is avoided much sooner, but not yet given up on.
	longestPause = 900 * time.Millisecond
)

// State is the verdict on an upstream.
type State uint8

// The states. Only replicas can be Slow.
const (
	Up      State = iota // answering, or not yet known not to be
	Slow                 // far slower than the best replica of its tier
	Suspect              // missed its latest probe
	Down                 // missed three probes in a row, and a query
	Looping              // sends our queries back to us
	Removed              // dropped by its source; seen only in a change
)

// String returns the state as it appears in logs and metrics.
func (s State) String() string {
	return [...]string{"up", "slow", "suspect", "down", "looping", "removed"}[min(s, Removed)]
}

// Status is what is known of one upstream.
type Status struct {
	Upstream
	State State
	// RTT is zero until the upstream has replied.
	RTT time.Duration
}

// Why explains the state and the tier to an operator.
func (s Status) Why() string {
	why := "answering"
	switch {
	case s.State == Slow:
		why = fmt.Sprintf("its round trip of %v is far slower than the best replica's", s.RTT.Round(time.Millisecond))
	case s.State == Suspect:
		why = "a probe went unanswered"
	case s.State == Down:
		why = "three probes in a row and a query went unanswered"
	case s.State == Looping:
		why = "it forwards our queries back to us"
	case s.State == Removed:
		return "its source does not list it"
	case s.RTT == 0:
		why = "not yet heard from"
	}
	if s.Reason != "" {
		return s.Reason + "; " + why
	}
	return why
}

type server struct {
	Status
	looping bool
	// epoch changes whenever the server goes down or comes back, which is when
	// the queries sent to it so far are written off.
	epoch int

	// Send times of the newest message that it answered, and of the newest
	// query that it was late with.
	heard, owed time.Time
	// silentSince is the send time of the first query that it owes.
	silentSince time.Time

	// score is the recent share of its races that it did not lose to a later
	// attempt, and credit is its turn in the weighted rotation.
	score, credit float64

	misses int
	// unsure is how many probes to send although nothing is owed.
	unsure    int
	probeSent time.Time
	probeDue  time.Time // when the latest probe counts as missed; zero once settled
	probeGap  time.Duration
	lastKind  probeKind
	kinds     [2]probeHistory
	// peak is the longest that a probe has lately taken, of the quicker kind.
	peak time.Duration

	// known is a question that it should answer quickly, for the server that
	// ignores the standard probe. It is borrowed if another server answered it.
	known    string
	borrowed bool
	// trial is a client's question that it is not being asked, since it is down.
	trial string
}

// delay is how long a query may go unanswered before it is late.
func (s *server) delay() time.Duration {
	if s.RTT == 0 {
		return unknownDelay
	}
	return min(max(2*s.RTT, minDelay), maxDelay)
}

// owes reports whether it is late with a query and has answered nothing since.
func (s *server) owes() bool { return s.owed.After(s.heard) }

// pauseEnd is when its silence becomes an outage.
func (s *server) pauseEnd() time.Time { return s.silentSince.Add(longestPause) }

// pausing reports whether it is down, but may only have paused.
func (s *server) pausing(now time.Time) bool { return s.State == Down && now.Before(s.pauseEnd()) }

func (s *server) late(sent time.Time) {
	if !s.owes() {
		s.silentSince = sent
	}
	if sent.After(s.owed) {
		s.owed = sent
	}
}

func (s *server) replied(sent time.Time) {
	if sent.After(s.heard) {
		s.heard = sent
	}
}

func (s *server) alive() {
	s.misses = 0
	s.probeDue = time.Time{}
}

func (s *server) setRTT(rtt time.Duration) { s.RTT = max(rtt, time.Microsecond) }

// verdict is its state, slowness aside. Missed probes alone never make it Down:
// it may be ignoring their question.
func (s *server) verdict() State {
	switch {
	case s.looping:
		return Looping
	case s.misses >= missesForDown && (s.State == Down || s.owes()):
		return Down
	case s.misses > 0:
		return Suspect
	}
	return Up
}

func (s *server) answering() bool { return s.State < Down }

func (s *server) won()  { s.score += (1 - s.score) / 8 }
func (s *server) lost() { s.score -= s.score / 8 }

// weight is its share of first attempts. The floor keeps enough traffic on a
// losing server to notice that it has recovered.
func (s *server) weight() float64 { return max(s.score, 1.0/16) }
