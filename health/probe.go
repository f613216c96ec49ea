package health

import (
	"net/netip"
	"time"
)

// Probe is a cheap query that the caller must send, to learn whether an upstream
// is alive. Its reply is worth waiting for until [Deadline] has passed.
type Probe struct {
	To netip.AddrPort
	// Question is one that was given to [Set.Start], or "" for the caller's
	// standard probe. The two alternate while the upstream is not Up.
	Question string
	// Retry is set when the probe before this one went unanswered.
	Retry bool
	Sent  time.Time
}

// Probes returns the probes to send now, and when to call again; the zero time
// means that nothing is planned. Call it also after [Set.Update],
// [Set.SetLooping] and [Set.ProbeAnswered], and when a [Step] says so.
func (s *Set) Probes(now time.Time) (due []Probe, next time.Time) {
	for _, srv := range s.servers {
		if !srv.probeDue.IsZero() && !now.Before(srv.probeDue) {
			srv.probeDue = time.Time{}
			srv.misses++
		}
	}
	s.judge()
	for _, srv := range s.servers {
		at := srv.probeDue
		if at.IsZero() {
			var wanted bool
			if at, wanted = s.nextProbe(srv); !wanted {
				continue
			}
			if !now.Before(at) {
				due = append(due, s.probe(srv, now))
				at = srv.probeDue
			}
		}
		if next.IsZero() || at.Before(next) {
			next = at
		}
	}
	return due, next
}

func (s *Set) nextProbe(srv *server) (at time.Time, wanted bool) {
	switch {
	case srv.looping:
		return at, false
	case srv.misses > 0 && srv.misses < missesForDown:
		return srv.probeSent, true
	case srv.State != Up:
		return srv.probeSent.Add(srv.probeGap), true
	}
	return srv.probeSent.Add(max(srv.delay(), probeRest)), srv.unsure || srv.owes()
}

func (s *Set) probe(srv *server, now time.Time) Probe {
	wait := s.wait(srv)
	if srv.State == Up {
		srv.probeGap = minDelay
	} else {
		srv.probeGap = min(max(2*srv.probeGap, minDelay), maxProbeGap)
	}
	if srv.State == Down {
		wait = min(wait, maxProbeGap)
	}
	srv.unsure, srv.probeSent, srv.probeDue = false, now, now.Add(wait)

	p := Probe{To: srv.Addr, Retry: srv.misses > 0, Sent: now}
	if srv.State == Up {
		srv.probedKnown = !srv.answersStandard
	} else {
		srv.probedKnown = !srv.probedKnown
	}
	if srv.probedKnown {
		p.Question = srv.known
	}
	return p
}

// ProbeAnswered records a reply to p, with any response code.
func (s *Set) ProbeAnswered(p Probe, now time.Time) {
	srv := find(s.servers, p.To)
	if srv == nil {
		return
	}
	rtt := now.Sub(p.Sent)
	timely := rtt <= s.wait(srv)
	if p.Question == "" {
		srv.answersStandard = timely
	}
	if !timely && srv.heard.After(p.Sent) {
		return // overtaken by a later reply: this packet was slow, not the server
	}
	// One late probe may be a passing stall, so measure again.
	srv.unsure = !timely
	srv.setRTT(rtt)
	srv.replied(p.Sent)
	srv.alive()
	s.judge()
}

// learn notes that srv gave a good answer to question. The servers that might
// have been asked instead borrow it, unless they have one of their own; no name
// is shown to a backup or a lower tier for the sake of a probe.
func (s *Set) learn(srv *server, question string, timely bool) {
	if timely || srv.known == "" || srv.borrowed {
		srv.known, srv.borrowed = question, false
	}
	for _, other := range s.servers {
		if other.Tier > srv.Tier || s.ordered && other == srv {
			return
		}
		if other.known == "" || other.borrowed {
			other.known, other.borrowed = question, true
		}
	}
}
