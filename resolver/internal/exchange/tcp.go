package exchange

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// A connection carries one request at a time, because CoreDNS serves each
// connection serially and one slow name would hold up the rest.
const (
	// Beyond these, a request waits its turn. Fresh ones have a bound of their own,
	// so that they can pass when every other connection is stuck.
	maxTCPConns      = 256
	maxFreshTCPConns = 64
	maxTCPIdle       = 32
	// tcpIdleTime is below the 10 s after which CoreDNS closes a connection.
	tcpIdleTime = 7 * time.Second
	// tcpAge lets load behind a ClusterIP spread to new backends.
	tcpAge = 30 * time.Second
)

type tcpPool struct {
	turns, freshTurns chan struct{}

	mu   sync.Mutex
	idle []*tcpConn
}

type tcpConn struct {
	net.Conn
	opened time.Time
	expiry *time.Timer
}

func (c *Client) sendTCP(req Request) (cancel func()) {
	ctx, cancel := context.WithCancel(c.ctx)
	c.workers.Go(func() {
		reply, err := c.exchangeTCP(ctx, req)
		if ctx.Err() == nil {
			req.Done(reply, err)
		}
	})
	return cancel
}

func (c *Client) exchangeTCP(ctx context.Context, req Request) ([]byte, error) {
	if !req.Probe {
		turns := c.tcp.turns
		if req.Fresh {
			turns = c.tcp.freshTurns
		}
		select {
		case turns <- struct{}{}:
			defer func() { <-turns }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	if !req.Fresh && !req.Probe {
		// The server may have closed an idle connection, which is no failure.
		if conn := c.tcp.take(); conn != nil {
			if reply, err := c.roundTrip(ctx, conn, req.Msg); err == nil || ctx.Err() != nil {
				return reply, err
			}
		}
	}
	conn, err := c.dialer.DialTCP(ctx, "tcp", netip.AddrPort{}, c.addr)
	if err != nil {
		return nil, err
	}
	return c.roundTrip(ctx, &tcpConn{Conn: conn, opened: time.Now()}, req.Msg)
}

// roundTrip sends one request, and then returns conn to the pool or closes it.
func (c *Client) roundTrip(ctx context.Context, conn *tcpConn, request []byte) (reply []byte, err error) {
	keep := context.AfterFunc(ctx, func() { conn.Close() })
	defer func() {
		if keep() && err == nil {
			c.tcp.put(conn)
		} else {
			conn.Close()
		}
	}()

	id := randomID()
	framed := append(binary.BigEndian.AppendUint16(make([]byte, 0, 2+len(request)), uint16(len(request))), request...)
	binary.BigEndian.PutUint16(framed[2:], id)
	if _, err := conn.Write(framed); err != nil {
		return nil, err
	}
	for {
		if _, err := io.ReadFull(conn, framed[:2]); err != nil {
			return nil, err
		}
		reply = make([]byte, binary.BigEndian.Uint16(framed))
		if _, err := io.ReadFull(conn, reply); err != nil {
			return nil, err
		}
		if wire.Matches(request, reply) && binary.BigEndian.Uint16(reply) == id {
			return reply, nil
		}
		c.stray()
	}
}

// take returns the connection used last, which lets a surplus expire.
func (p *tcpPool) take() *tcpConn {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) == 0 {
		return nil
	}
	conn := p.idle[len(p.idle)-1]
	p.drop(conn)
	return conn
}

func (p *tcpPool) put(conn *tcpConn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.idle) >= maxTCPIdle || time.Since(conn.opened) >= tcpAge {
		conn.Close()
		return
	}
	p.idle = append(p.idle, conn)
	conn.expiry = time.AfterFunc(tcpIdleTime, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.drop(conn) {
			conn.Close()
		}
	})
}

// drop takes conn off the idle list, and reports whether it was there.
func (p *tcpPool) drop(conn *tcpConn) bool {
	i := slices.Index(p.idle, conn)
	if i >= 0 {
		p.idle = slices.Delete(p.idle, i, i+1)
		conn.expiry.Stop()
	}
	return i >= 0
}

func (p *tcpPool) close() {
	for conn := p.take(); conn != nil; conn = p.take() {
		conn.Close()
	}
}
