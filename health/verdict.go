package health

import "time"

// This file decides how soon a silent server is probed, and when it is down.

func (s *Set) countMiss(srv *server, now time.Time) {
	if srv.probeDue.IsZero() || now.Before(srv.probeDue) {
		return
	}
	srv.probeDue = time.Time{}
	srv.misses++
	if s.ordered || !srv.owes || srv.down {
		return
	}
	// The replicas that a quiet node has not asked meanwhile may be as silent.
	for _, other := range s.servers {
		if !other.owes && !other.heard.After(srv.silentSince) && other.Tier == srv.Tier && !s.relieved(srv) {
			other.owe(srv.silentSince)
		}
	}
}

// downAt is when a server that stays silent is down, if its probes already say so. Missed
// probes alone are never enough: it may be ignoring their question.
func (s *Set) downAt(srv *server) (time.Time, bool) {
	switch {
	case srv.down || !srv.owes || srv.misses < missesForDoubt:
		return time.Time{}, false
	case s.hasBackup(srv) && srv.sureSince.Add(surePause).After(srv.pauseEnd()):
		return srv.sureSince.Add(surePause), true
	case !s.ordered && srv.misses >= quickMisses && (srv.refused || s.relieved(srv)):
		return srv.silentSince, true
	}
	return srv.pauseEnd(), true
}

// relieved reports whether another replica could take srv's load: it has been quick
// while srv was not, or is held in reserve.
func (s *Set) relieved(srv *server) bool {
	for _, other := range s.servers {
		quick := other.heardTimely.After(srv.silentSince) && other.responsive()
		if other != srv && other.answering() && !other.owes && (quick || other.Tier > srv.Tier) {
			return true
		}
	}
	return false
}

// hurried reports whether srv's silence is to be judged quickly. One missed probe keeps new
// queries from a replica, so only those that it holds are a reason for more.
func (s *Set) hurried(srv *server) bool {
	switch {
	case srv.refused:
		return true
	case s.ordered:
		return srv.owes && s.hasBackup(srv)
	}
	return s.relieved(srv) && (srv.misses == 0 || srv.queries >= backlog || s.inReserve(srv))
}

// checkBacklog has a server probed that has left several queries in a row unanswered,
// although their class may allow them longer. It reports whether it has.
func (s *Set) checkBacklog(srv *server, now time.Time) bool {
	if srv.queries < backlog || srv.urgent || now.Sub(srv.silentSince) < s.wait(srv) {
		return false
	}
	return (s.hasBackup(srv) || s.relieved(srv)) && srv.check(srv.silentSince, &s.checks, now)
}

// inReserve reports whether srv is the only replica of its tier that answers. No hedge can
// then show that another would do better.
func (s *Set) inReserve(srv *server) bool {
	for _, other := range s.servers {
		if other != srv && other.rank() <= srv.rank() {
			return false
		}
	}
	return !s.ordered
}
