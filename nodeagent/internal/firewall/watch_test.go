package firewall

import (
	"testing"
	"time"
)

const step = 250 * time.Millisecond

// node plays the kernel, with pods that send ten queries in each step.
type node struct {
	Observation
	watch                      Watch
	now                        time.Time
	dropsQueries, dropsReplies bool
	churn                      bool
	lost                       int
	last                       Action
}

func (n *node) query() {
	if n.Blocked && !n.TrialWaiting {
		return
	}
	n.TrialWaiting = false
	n.Counts.Queries.Entered++
	if !n.dropsQueries {
		n.Counts.Queries.Passed++
		n.Counts.Replies.Entered++
		if !n.dropsReplies {
			n.Counts.Replies.Passed++
			return
		}
	}
	n.lost++
}

func (n *node) run(d time.Duration) {
	for range d / step {
		for range 10 {
			n.query()
		}
		if n.churn {
			n.Generation++
		}
		n.now = n.now.Add(step)
		if action := n.watch.Observe(n.now, n.Observation); action != None {
			n.last, n.Blocked, n.TrialWaiting = action, action != Unblock, action == Trial
			n.Generation++
		}
	}
}

func TestStepsAsideAndReturns(t *testing.T) {
	for _, want := range []Action{BlockForQueries, BlockForReplies} {
		n := &node{}
		n.run(time.Minute)
		if n.last != None {
			t.Fatalf("action %d on a healthy node", n.last)
		}
		n.dropsQueries, n.dropsReplies = want == BlockForQueries, want == BlockForReplies
		n.run(4 * time.Minute)
		if n.last != want || n.lost != 10 {
			t.Errorf("action %d after losing %d, want %d after one step's 10", n.last, n.lost, want)
		}
		n.dropsQueries, n.dropsReplies = false, false
		n.Generation++
		n.run(2 * step)
		if n.Blocked {
			t.Error("still aside after the firewall was changed")
		}
	}
}

func TestTrialsAreRareWhileTheRulesetChurns(t *testing.T) {
	n := &node{dropsQueries: true, churn: true}
	n.run(10 * time.Minute)
	n.lost = 0
	n.run(time.Hour)
	if !n.Blocked || n.lost != int(time.Hour/maxPause) {
		t.Errorf("aside: %t, lost %d in an hour", n.Blocked, n.lost)
	}
}

func TestReturnsAfterAChangeThatDoesNotShow(t *testing.T) {
	n := &node{dropsQueries: true}
	n.run(time.Second)
	n.dropsQueries = false
	n.run(maxPause + time.Second)
	if n.last != Unblock {
		t.Errorf("last action %d", n.last)
	}
}

func TestSuccessorOfABlockedDaemonMakesATrial(t *testing.T) {
	n := &node{Observation: Observation{Blocked: true, Generation: 9}}
	n.run(minPause + 3*step)
	if n.last != Unblock {
		t.Errorf("last action %d", n.last)
	}
}

func TestWhatCountsAsDropping(t *testing.T) {
	for name, c := range map[string]struct {
		queries []Passage
		want    Action
	}{
		"a policy that drops most":  {[]Passage{{0, 0}, {100, 1}, {200, 2}}, None},
		"packets between counters":  {[]Passage{{0, 0}, {2, 0}, {4, 2}, {4, 4}}, None},
		"counters that start again": {[]Passage{{900, 0}, {0, 0}, {1, 0}}, None},
		"a trickle, all dropped":    {[]Passage{{5, 5}, {6, 5}, {6, 5}, {7, 5}, {8, 5}}, BlockForQueries},
	} {
		var w Watch
		got := None
		for _, queries := range c.queries {
			got = max(got, w.Observe(time.Time{}, Observation{Counts: Counts{Queries: queries}}))
		}
		if got != c.want {
			t.Errorf("%s: action %d, want %d", name, got, c.want)
		}
	}
}
