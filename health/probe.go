package health

import (
	"net/netip"
	"slices"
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

// probeKind tells the standard probe from a client's question. A server may ignore
// either or be slow with it, so it is judged by the kind that it does better at.
type probeKind uint8

const (
	standard probeKind = iota
	clients
)

func (p Probe) kind() probeKind {
	if p.Question == "" {
		return standard
	}
	return clients
}

// probeHistory is how a server has done with one kind of probe.
type probeHistory struct {
	rtts       [4]time.Duration // newest first
	unanswered int              // sent since the last reply
}

func (h *probeHistory) ignored() bool { return h.rtts[0] == 0 || h.unanswered >= 2 }

func (h *probeHistory) add(rtt time.Duration) {
	copy(h.rtts[1:], h.rtts[:])
	h.rtts[0], h.unanswered = max(rtt, time.Microsecond), 0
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
		if at.IsZero() || srv.onTrial() {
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

func (s *server) onTrial() bool { return s.State == Down && s.trial != "" }

func (s *Set) nextProbe(srv *server) (at time.Time, wanted bool) {
	switch {
	case srv.looping:
		return at, false
	case srv.misses > 0 && srv.misses < missesForDown:
		return srv.probeSent, true
	case srv.onTrial(), srv.unsure > 0:
		return srv.probeSent.Add(probeRest), true
	case srv.State != Up:
		return srv.probeSent.Add(srv.probeGap), true
	}
	return srv.probeSent.Add(max(srv.delay(), probeRest)), srv.owes()
}

func (s *Set) probe(srv *server, now time.Time) Probe {
	p, wait := Probe{To: srv.Addr, Retry: srv.misses > 0, Sent: now}, s.wait(srv)
	std := &srv.kinds[standard]
	switch {
	case srv.onTrial():
		p.Question = srv.trial
	case srv.State != Up || srv.unsure > 0:
		if srv.lastKind == standard {
			p.Question = srv.known
		}
	case std.ignored() || std.rtts[0] > wait:
		p.Question = srv.known
	}
	srv.lastKind, srv.trial = p.kind(), ""
	srv.kinds[p.kind()].unanswered++

	if srv.State == Up {
		srv.probeGap = minDelay
	} else {
		srv.probeGap = min(max(2*srv.probeGap, minDelay), maxProbeGap)
	}
	if srv.State == Down {
		wait = min(wait, maxProbeGap)
	}
	srv.unsure, srv.probeSent, srv.probeDue = max(srv.unsure-1, 0), now, now.Add(wait)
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
	this, other := &srv.kinds[p.kind()], &srv.kinds[1-p.kind()]
	this.add(rtt)
	peak := slices.Max(this.rtts[:])
	if !other.ignored() {
		rtt, peak = min(rtt, other.rtts[0]), min(peak, slices.Max(other.rtts[:]))
	}
	if peak > max(2*srv.peak, minDelay) {
		srv.remeasure() // it may have been a passing stall
	}
	srv.peak = peak
	// If the reply to a later message came first, this packet was slow, not the server.
	overtaken := srv.heard.After(p.Sent)
	if overtaken && !timely {
		return
	}
	if timely && p.kind() == clients {
		srv.known, srv.borrowed = p.Question, false
	}
	if !overtaken || rtt < srv.RTT {
		srv.setRTT(rtt)
	}
	srv.replied(p.Sent)
	srv.alive()
	s.judge()
}

// remeasure asks for enough probes to replace all the times on record.
func (s *server) remeasure() { s.unsure = len(s.kinds) * len(s.kinds[0].rtts) }

// offer lets the ordered servers that are down be probed with a question that
// goes to a backup: one that has lost the way to every other name may still know
// its own. It reports whether there are any.
func (s *Set) offer(question string, backup *server) (offered bool) {
	for _, srv := range s.servers {
		if !s.ordered || srv == backup {
			break
		}
		srv.trial, offered = question, true
	}
	return offered
}

// learn notes that srv gave a good answer to question. The servers that might
// have been asked instead borrow it, unless they have one of their own; no name
// is shown to a backup or a lower tier for the sake of a probe. It reports whether
// there is a new reason to probe.
func (s *Set) learn(srv *server, question string, timely bool) (probe bool) {
	if srv.known == "" && srv.peak > minDelay {
		srv.remeasure() // so far it could be the standard probe that is slow
		probe = true
	}
	if timely || srv.known == "" || srv.borrowed {
		srv.known, srv.borrowed = question, false
	}
	for _, other := range s.servers {
		if other.Tier > srv.Tier || s.ordered && other == srv {
			break
		}
		if other.known == "" || other.borrowed {
			other.known, other.borrowed = question, true
		}
	}
	return probe
}
