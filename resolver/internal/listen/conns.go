package listen

import (
	"net/netip"
	"sync"
	"time"
)

const (
	// maxUnsent bounds the bytes of the replies that wait for room with their
	// clients. It lets one connection have a full pipeline of the largest.
	maxUnsent = maxPipelined<<16 + stallCost
	// stallCost is charged for each connection that has any, and stands for what
	// the kernel holds.
	stallCost = 2 * tcpSendBuffer
	// maxFrames is how many replies can be in the making at once.
	maxFrames = 8
	// modestConns is how many connections a client may have without being a hoarder.
	modestConns = 8
)

// Conns bounds the TCP connections of a group of listeners. At the bound a new
// connection is still accepted, and the client that has the most loses the one
// that it used longest ago, so a hoarder only hurts itself. If no client has many,
// the idlest of all goes. Unsent replies are bounded in the same way.
type Conns struct {
	evicted func()
	// frames are lent for the making of one reply. Each is nil until first used.
	frames chan *frame

	mu       sync.Mutex
	limit    int
	byClient map[netip.Addr]map[*tcpConn]struct{}
	count    int
	unsent   int
}

// NewConns returns an empty group, which calls evicted for each connection that
// it closes to make room.
func NewConns(limit int, evicted func()) *Conns {
	frames := make(chan *frame, maxFrames)
	for range maxFrames {
		frames <- nil
	}
	return &Conns{limit: limit, evicted: evicted, frames: frames, byClient: make(map[netip.Addr]map[*tcpConn]struct{})}
}

// SetLimit takes effect when the next connection comes.
func (g *Conns) SetLimit(limit int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.limit = max(limit, 1)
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
	for g.count >= g.limit {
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
}

func (g *Conns) victim() *tcpConn {
	var most map[*tcpConn]struct{}
	for _, conns := range g.byClient {
		if len(conns) > len(most) {
			most = conns
		}
	}
	victim := idlest(most, nil)
	if len(most) <= modestConns {
		for _, conns := range g.byClient {
			victim = idlest(conns, victim)
		}
	}
	return victim
}

// idlest returns the one that was used longest ago, among conns and other, which may be nil.
func idlest(conns map[*tcpConn]struct{}, other *tcpConn) *tcpConn {
	for c := range conns {
		if other == nil || c.active.Load() < other.active.Load() {
			other = c
		}
	}
	return other
}

// charge changes the bytes that are held for c, and makes room for them.
func (g *Conns) charge(c *tcpConn, bytes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if _, open := g.byClient[c.client][c]; !open {
		return
	}
	c.charged += bytes
	for g.unsent += bytes; g.unsent > maxUnsent; {
		victim := g.fullest()
		g.forget(victim)
		victim.reset()
		g.evicted()
	}
}

// fullest is the connection with the most unsent, of the client with the most.
func (g *Conns) fullest() (victim *tcpConn) {
	most := 0
	for _, conns := range g.byClient {
		var fullest *tcpConn
		sum := 0
		for c := range conns {
			if sum += c.charged; fullest == nil || c.charged > fullest.charged {
				fullest = c
			}
		}
		if sum > most {
			victim, most = fullest, sum
		}
	}
	return victim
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
	g.unsent -= c.charged
	if delete(conns, c); len(conns) == 0 {
		delete(g.byClient, c.client)
	}
}

// stop makes the connections of l finish what they have been asked, and close.
func (g *Conns) stop(l *Listener) {
	g.mu.Lock()
	defer g.mu.Unlock()
	by := time.Now().Add(tcpStopTime).UnixNano()
	for _, conns := range g.byClient {
		for c := range conns {
			if c.listener == l {
				c.stopAt(by)
			}
		}
	}
}
