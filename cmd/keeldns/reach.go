package main

import (
	"context"
	"slices"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/beat"
	"github.com/keeldns/keeldns/internal/selfquery"
)

const (
	// reachEvery is as often as the rules can be told.
	reachEvery = 150 * time.Millisecond
	// stallTime is how long every backend may be down before pods' queries go to them as
	// well. After a mere stall, that load could keep them down.
	stallTime = 250 * time.Millisecond
	// verifyEvery bounds the questions that we ask of our own accord.
	verifyEvery = time.Second
	// firstVerify is how long a start waits for the answer to the first.
	firstVerify = time.Second
)

// reach decides whether the daemon is cut off from cluster DNS. The caller passes the time.
type reach struct {
	// silent is when no backend was first seen to answer, and is zero while one does.
	silent time.Time
	// verified is when a question was last put.
	verified time.Time
	// heard means that a backend has answered since the start.
	heard bool
	// refused means that the last question was refused, as by an ACL that lacks the node's address.
	refused bool
	// suspicious means that there is a reason to put one.
	suspicious bool
	justFailed bool
	last       reachSigns
}

// reachSigns are what the daemon knows at one moment. The counts are running totals.
type reachSigns struct {
	answering bool
	// wins and failures are of queries to the backends, and doubts of pods' queries that
	// did not get through the node.
	wins, failures, doubts uint64
}

// observe also says whether to put a question now, whose outcome belongs in refused. A
// daemon that only serves from its cache, or has stepped aside, learns in no other way.
func (r *reach) observe(now time.Time, signs reachSigns) (cutOff, verify bool) {
	if signs.answering {
		r.heard = true
		r.silent = time.Time{}
	} else if r.silent.IsZero() {
		r.silent = now
	}
	if signs.wins > r.last.wins {
		r.refused = false
	}
	// Of a failure and a win seen together, either may be the later.
	failed := signs.failures > r.last.failures
	onlyFailed := (failed || r.justFailed) && signs.wins == r.last.wins
	r.justFailed = failed && !onlyFailed
	cutOff = r.refused || !signs.answering && (!r.heard || now.Sub(r.silent) > stallTime)
	r.suspicious = r.suspicious || cutOff || onlyFailed || signs.doubts > r.last.doubts
	r.last = signs
	if !r.suspicious || now.Sub(r.verified) < verifyEvery {
		return cutOff, false
	}
	r.suspicious = false
	r.verified = now
	return cutOff, true
}

// startReach finds out whether the daemon is cut off, and keeps the rules told until ctx ends.
func (n *node) startReach(ctx context.Context) {
	r := reach{refused: true}
	outcome := make(chan bool, 1) // nil unless a question is out
	go n.verifyReach(ctx, false, outcome)
	select {
	case r.refused = <-outcome:
		outcome = nil
	case <-time.After(firstVerify):
	}
	r.last = n.reachSigns()
	follow := func() {
		select {
		case r.refused = <-outcome:
			outcome = nil
		default:
		}
		cutOff, verify := r.observe(time.Now(), n.reachSigns())
		n.SetCutOff(cutOff)
		if verify && outcome == nil {
			outcome = make(chan bool, 1)
			go n.verifyReach(ctx, cutOff, outcome)
		}
	}
	follow()
	n.workers.Go(func() { beat.Every(ctx, reachEvery, follow) })
}

func (n *node) reachSigns() reachSigns {
	name := clusterSource(n.daemon.config.Load())
	signs := reachSigns{answering: name == "", doubts: n.Host.State().Doubts}
	for _, u := range n.daemon.resolver.UpstreamReports(name) {
		signs.answering = signs.answering || u.State < health.Down && u.RTT > 0
		signs.wins += u.Wins
		signs.failures += u.Failures
	}
	return signs
}

// verifyReach asks the backends for one of the cluster's names, and sends whether they
// refused. Silence shows in their health, and any other failure would be a pod's too.
func (n *node) verifyReach(ctx context.Context, cutOff bool, refused chan<- bool) {
	d := n.daemon
	q, ok := clusterQuestion(d.config.Load(), append(slices.Clone(d.handoverNames), clusterName))
	if !ok {
		refused <- false
		return
	}
	if cutOff && d.clusterDNS.IsValid() && slices.Contains(d.localIPs, d.clusterDNS.Addr()) {
		// The rules see any reply, and then leave the host's queries to kube-proxy too.
		_, _ = selfquery.Client{Mark: d.upstreamMark}.Ask(ctx, "udp", d.clusterDNS, new(dns.Msg).SetQuestion(q.Name, q.Type))
	}
	x, err := d.resolver.Explain(q)
	refused <- err == nil && x.Source == "forward" && x.Reply.Rcode == dns.RcodeRefused
}
