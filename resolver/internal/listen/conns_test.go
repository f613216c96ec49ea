package listen

import (
	"testing"
	"time"
)

func TestWhoLosesAConnection(t *testing.T) {
	const ms = time.Millisecond
	// holding is some clients, each with connections that were last used so long ago.
	type holding struct {
		clients, conns int
		since          time.Duration
		owed           bool
	}
	for name, c := range map[string]struct{ spared, loses holding }{
		"one busy hoarder":      {holding{1, 2, 5 * time.Second, false}, holding{1, 298, ms, false}},
		"a few that churn":      {holding{1, 1, time.Second, false}, holding{6, 50, 100 * ms, false}},
		"many that are idle":    {holding{1, 20, 100 * ms, true}, holding{140, 2, 300 * ms, false}},
		"many whose names hang": {holding{1, 5, 10 * ms, false}, holding{150, 2, time.Second, true}},
	} {
		g := NewConns(300, nil)
		losers := make(map[*tcpConn]bool)
		for i, h := range []holding{c.spared, c.loses} {
			for range h.clients {
				conns := make(map[*tcpConn]struct{})
				g.byClient[pod(len(g.byClient))] = conns
				for range h.conns {
					conn := &tcpConn{owed: make(chan struct{}, 1)}
					conn.active.Store(-int64(h.since))
					if h.owed {
						conn.Expect()
					}
					conns[conn] = struct{}{}
					losers[conn] = i == 1
				}
			}
		}
		if !losers[g.victim(0)] {
			t.Errorf("%s: the modest client lost a connection", name)
		}
	}
}
