// Package exchange carries requests to one upstream, over UDP or TCP, and brings
// back the replies that match them. It has no timeouts and no opinions: a request
// stays open until it is answered, fails or is cancelled.
package exchange

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"net"
	"net/netip"
	"sync"

	"github.com/keeldns/keeldns/internal/sockmark"
)

// Request is one message to send.
type Request struct {
	// Msg comes from wire.Key.Request. It is not changed: a copy gets the ID.
	Msg []byte
	TCP bool
	// Fresh asks for a new socket or connection. Behind a ClusterIP each flow is
	// pinned to one backend, so only a new flow can reach another.
	Fresh bool
	// Probe is Fresh, and never waits its turn: behind slow names it would make a
	// busy server look silent. The caller bounds how many are open.
	Probe bool
	// Client is who asked. TCP connections are shared fairly among clients.
	Client netip.Addr
	// Done is called at most once, possibly before Send returns and possibly
	// just after cancellation. It must not block, and it owns the reply.
	Done func(reply []byte, err error)
}

// Client talks to one upstream.
type Client struct {
	addr              netip.AddrPort
	dialer, tcpDialer net.Dialer
	// stray is called for each packet that answers no open request.
	stray func()

	ctx     context.Context
	stop    context.CancelFunc
	workers sync.WaitGroup

	udp           udpSockets
	tcp           tcpPool
	pooled, fresh *lane
	// largeReplies has an element for each that is being read, or is with its caller.
	largeReplies chan struct{}
}

// New returns a client that has opened nothing yet. Its sockets will have mark.
func New(addr netip.AddrPort, mark uint32, stray func()) *Client {
	c := &Client{addr: addr, dialer: sockmark.Dialer(mark), stray: stray}
	c.ctx, c.stop = context.WithCancel(context.Background())
	c.udp.open = make(map[*udpSocket]struct{})
	c.tcpDialer = withSmallWindow(c.dialer)
	c.pooled, c.fresh = newLane(maxTCPConns), newLane(maxFreshTCPConns)
	c.largeReplies = make(chan struct{}, maxLargeReplies)
	return c
}

// Send starts an exchange. The caller must call cancel once it has lost interest or
// has finished with the reply: until then a large reply keeps others waiting.
func (c *Client) Send(req Request) (cancel func()) {
	if req.TCP {
		return c.sendTCP(req)
	}
	return c.sendUDP(req)
}

// Close ends every exchange and waits for the client's goroutines. Send must not
// be called during or after it.
func (c *Client) Close() {
	c.stop()
	c.udp.close()
	c.workers.Wait()
	c.tcp.close()
}

// randomID is unpredictable to an off-path attacker (RFC 5452).
func randomID() uint16 {
	var b [2]byte
	rand.Read(b[:])
	return binary.BigEndian.Uint16(b[:])
}
