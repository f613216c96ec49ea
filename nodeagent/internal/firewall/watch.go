// Package firewall decides, from packet counters alone, when a firewall on the
// node is dropping the daemon's traffic and when it has stopped. It is pure: the
// caller passes the time.
//
// Only a real query from a pod can show that the way is clear, because firewalls
// treat the loopback link differently. So a trial risks exactly one, and trials
// are made when the ruleset has changed and otherwise rarely.
package firewall

import "time"

const (
	// dropsToBlock is how many packets in a row must be dropped.
	dropsToBlock = 3
	// The pause before a trial doubles from minPause to maxPause. After maxPause
	// one is made even with no change in sight: legacy iptables shows none.
	minPause, maxPause = time.Second, 5 * time.Minute
)

// Passage counts packets before and after the node's filters.
type Passage struct{ Entered, Passed uint64 }

// Counts are the UDP queries from pods that the rules gave to the daemon, and
// its replies.
type Counts struct{ Queries, Replies Passage }

// Observation is the state of the kernel at one moment.
type Observation struct {
	Counts                Counts
	Blocked, TrialWaiting bool
	// Generation grows by one with each change to the ruleset, ours included.
	Generation uint32
}

// Action is a change that the caller must make to the ruleset.
type Action int

// The actions.
const (
	None Action = iota
	BlockForQueries
	BlockForReplies
	Trial
	Unblock
)

// Watch follows the observations of one node. The zero value is ready for use.
type Watch struct {
	started, blocked bool
	// base is the counts when a packet last passed or, while blocked, when the
	// last trial began.
	base       Counts
	generation uint32
	acted      time.Time
	pause      time.Duration
}

// Observe returns what to do about o.
func (w *Watch) Observe(now time.Time, o Observation) Action {
	switch {
	case !w.started || o.Blocked != w.blocked:
		// Another instance decided, or our own decision did not take effect.
		*w = Watch{started: true, blocked: o.Blocked, base: o.Counts, acted: now, pause: max(w.pause, minPause)}
		return None
	case o.Counts.Queries.Entered < w.base.Queries.Entered || o.Counts.Replies.Entered < w.base.Replies.Entered:
		w.base = o.Counts // the table was made anew
		return None
	case o.Blocked:
		return w.whileBlocked(now, o)
	}
	action := None
	if dropping(&w.base.Queries, o.Counts.Queries) {
		action = BlockForQueries
	} else if dropping(&w.base.Replies, o.Counts.Replies) {
		action = BlockForReplies
	}
	if action != None {
		if now.Sub(w.acted) > maxPause {
			w.pause = minPause
		}
		w.act(now, o, true)
	}
	return action
}

// dropping ignores a filter that lets anything through, which is more likely a
// network policy aimed at some pods.
func dropping(base *Passage, now Passage) bool {
	if now.Passed != base.Passed {
		*base = now
	}
	return now.Entered-base.Entered >= dropsToBlock
}

func (w *Watch) whileBlocked(now time.Time, o Observation) Action {
	if o.Counts.Queries.Passed > w.base.Queries.Passed && o.Counts.Replies.Passed > w.base.Replies.Passed {
		w.act(now, o, false)
		return Unblock
	}
	waited := now.Sub(w.acted)
	if o.TrialWaiting || waited < w.pause || o.Generation == w.generation && waited < maxPause {
		return None
	}
	w.pause = min(2*w.pause, maxPause)
	w.act(now, o, true)
	return Trial
}

func (w *Watch) act(now time.Time, o Observation, blocked bool) {
	w.blocked, w.base, w.acted, w.generation = blocked, o.Counts, now, o.Generation+1
}
