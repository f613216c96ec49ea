package exchange

import (
	"context"
	"net/netip"
	"slices"
	"sync"
)

// Beyond these, a request waits its turn. Fresh ones have a bound of their own, so
// that they can pass when every other connection is stuck.
const (
	maxTCPConns      = 256
	maxFreshTCPConns = 64
)

// lane bounds how many TCP requests run at once. A client may have half of them,
// and the one that has the fewest goes next. A request that waits has no goroutine,
// since behind a silent server there are thousands.
type lane struct {
	limit int

	mu      sync.Mutex
	running int
	clients map[netip.Addr]*queue
}

// queue is one client's requests.
type queue struct {
	waiting []*tcpRequest
	running int
}

func newLane(limit int) *lane { return &lane{limit: limit, clients: make(map[netip.Addr]*queue)} }

type tcpRequest struct {
	Request
	// stop is nil until the request runs. It is guarded by the lane's mutex.
	stop context.CancelFunc
	// large is set once it has a place in Client.largeReplies.
	large bool
}

func (c *Client) sendTCP(r Request) (cancel func()) {
	req, l := &tcpRequest{Request: r}, c.pooled
	if r.Probe {
		l = newLane(1)
	} else if r.Fresh {
		l = c.fresh
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	q := l.clients[r.Client]
	if q == nil {
		q = new(queue)
		l.clients[r.Client] = q
	}
	q.waiting = append(q.waiting, req)
	c.advance(l)
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if req.stop != nil {
			req.stop()
		} else if i := slices.Index(q.waiting, req); i >= 0 {
			q.waiting = slices.Delete(q.waiting, i, i+1)
			l.forgetIfIdle(req.Client)
		}
	}
}

func (l *lane) forgetIfIdle(client netip.Addr) {
	if q := l.clients[client]; q.running == 0 && len(q.waiting) == 0 {
		delete(l.clients, client)
	}
}

// next returns the queue whose turn it is, if any.
func (l *lane) next() (next *queue) {
	if l.running == l.limit {
		return nil
	}
	for _, q := range l.clients {
		if len(q.waiting) > 0 && 2*q.running < l.limit && (next == nil || q.running < next.running) {
			next = q
		}
	}
	return next
}

// advance runs the next request, if there is one and room for it. It needs l.mu.
func (c *Client) advance(l *lane) {
	q := l.next()
	if q == nil || c.ctx.Err() != nil {
		return
	}
	req := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	q.running++
	l.running++
	var ctx context.Context
	ctx, req.stop = context.WithCancel(c.ctx)
	c.workers.Go(func() {
		if reply, err := c.exchangeTCP(ctx, req); ctx.Err() == nil {
			req.Done(reply, err, nil)
		}
		if req.large {
			<-ctx.Done()
			<-c.largeReplies
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		q.running--
		l.running--
		l.forgetIfIdle(req.Client)
		c.advance(l)
	})
}
