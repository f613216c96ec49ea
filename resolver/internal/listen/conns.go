package listen

import (
	"net/netip"
	"sync"
	"time"
)

// Conns bounds the TCP connections of a group of listeners. At the bound a new
// connection is still accepted, and the client that has the most loses the one
// that it used longest ago, so a hoarder only hurts itself.
type Conns struct {
	limit   int
	evicted func()
	stalled chan struct{}

	mu       sync.Mutex
	byClient map[netip.Addr]map[*tcpConn]struct{}
	count    int
}

// NewConns returns an empty group, which calls evicted for each connection that
// it closes to make room.
func NewConns(limit int, evicted func()) *Conns {
	return &Conns{limit: limit, evicted: evicted, stalled: make(chan struct{}, maxStalled), byClient: make(map[netip.Addr]map[*tcpConn]struct{})}
}

// Len is the number of open connections.
func (g *Conns) Len() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.count
}

func (g *Conns) add(c *tcpConn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.count >= g.limit {
		victim := g.victim()
		g.forget(victim)
		victim.Close()
		g.evicted()
	}
	if g.byClient[c.client] == nil {
		g.byClient[c.client] = make(map[*tcpConn]struct{})
	}
	g.byClient[c.client][c] = struct{}{}
	g.count++
	if by := c.listener.stopBy; by != 0 {
		c.stopAt(by)
	}
}

func (g *Conns) victim() *tcpConn {
	var most map[*tcpConn]struct{}
	for _, conns := range g.byClient {
		if len(conns) > len(most) {
			most = conns
		}
	}
	var idlest *tcpConn
	for c := range most {
		if idlest == nil || c.active.Load() < idlest.active.Load() {
			idlest = c
		}
	}
	return idlest
}

func (g *Conns) remove(c *tcpConn) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.forget(c)
}

func (g *Conns) forget(c *tcpConn) {
	conns := g.byClient[c.client]
	if _, ok := conns[c]; !ok {
		return
	}
	g.count--
	if delete(conns, c); len(conns) == 0 {
		delete(g.byClient, c.client)
	}
}

// stop makes the connections of l finish what they have been asked, and close.
func (g *Conns) stop(l *Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	l.stopBy = time.Now().Add(tcpStopTime).UnixNano()
	for _, conns := range g.byClient {
		for c := range conns {
			if c.listener == l {
				c.stopAt(l.stopBy)
			}
		}
	}
}
