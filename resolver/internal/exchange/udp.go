package exchange

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/keeldns/keeldns/resolver/internal/burst"
)

// Requests share sockets, because opening one costs more than the rest of a miss,
// but not for long: the source port is half of the defence against forged replies.
const (
	udpSlots      = 8
	udpSocketUses = 64
	udpSocketAge  = time.Second
	// Beyond maxUDPSockets, old sockets stay in use until others have closed.
	maxUDPSockets = 128
	// maxUDPPending leaves most IDs of a socket free.
	maxUDPPending = 1 << 14
)

var errTooManyRequests = errors.New("too many requests are open")

type udpSockets struct {
	mu    sync.Mutex
	slots [udpSlots]*udpSocket // those that take new requests
	// slot is the one that was used last.
	slot int
	open map[*udpSocket]struct{}
	ids  randomIDs
}

// A udpSocket is connected, so the kernel drops packets from any other source and
// reports ICMP errors. It closes when it is out of its slot and has nothing pending.
type udpSocket struct {
	client *Client
	conn   *net.UDPConn
	raw    syscall.RawConn
	slot   int

	// These are guarded by the mutex of udpSockets.
	uses    int
	expiry  *time.Timer
	pending map[uint16]*udpRequest
	unsent  [][]byte
	// err is why it was ended with requests pending.
	err error
}

type udpRequest struct {
	msg  []byte
	done func([]byte, error, *burst.Burst)
}

func (c *Client) sendUDP(r Request, b *burst.Burst) (cancel func()) {
	u := &c.udp
	u.mu.Lock()
	s, err := c.socketFor(r.Fresh || r.Probe)
	if err != nil {
		u.mu.Unlock()
		r.Done(nil, err, nil)
		return func() {}
	}
	id := u.ids.next()
	for s.pending[id] != nil {
		id = u.ids.next()
	}
	binary.BigEndian.PutUint16(r.Msg, id)
	req := &udpRequest{r.Msg, r.Done}
	s.pending[id], s.unsent = req, append(s.unsent, r.Msg)
	s.uses++
	u.mu.Unlock()

	b.Defer(s)
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if s.pending[id] == req {
			delete(s.pending, id)
			u.retire(s) // it lost a race, so its flow may lead nowhere
		}
	}
}

// socketFor picks a slot at random, but keeps the requests of one burst together.
func (c *Client) socketFor(fresh bool) (*udpSocket, error) {
	u := &c.udp
	if last := u.slots[u.slot]; last == nil || len(last.unsent) == 0 {
		u.slot = rand.IntN(udpSlots)
	}
	old := u.slots[u.slot]
	if old != nil && (!fresh && old.uses < udpSocketUses || len(u.open) >= maxUDPSockets) {
		if len(old.pending) >= maxUDPPending {
			return nil, errTooManyRequests
		}
		return old, nil
	}
	conn, err := c.dialer.DialUDP(c.ctx, "udp", c.source, c.addr)
	if err != nil {
		return nil, err
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		conn.Close()
		return nil, err
	}
	if old != nil {
		u.retire(old)
	}
	s := &udpSocket{client: c, conn: conn, raw: raw, slot: u.slot, pending: make(map[uint16]*udpRequest)}
	if old != nil && old.uses >= udpSocketUses { // this one will be as busy
		s.pending, s.unsent = make(map[uint16]*udpRequest, udpSocketUses), make([][]byte, 0, udpSocketUses)
	}
	s.expiry = time.AfterFunc(udpSocketAge, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.retire(s); u.slots[s.slot] == s {
			s.expiry.Reset(udpSocketAge)
		}
	})
	u.slots[s.slot], u.open[s] = s, struct{}{}
	select {
	case c.toReader <- s:
	default:
		c.workers.Go(func() { c.readSockets(s) })
	}
	return s, nil
}

// sendVectors holds *vector.
var sendVectors sync.Pool

// Flush implements [burst.Queue].
func (s *udpSocket) Flush() {
	u := &s.client.udp
	u.mu.Lock()
	packets := s.unsent
	s.unsent = packets[len(packets):]
	u.mu.Unlock()
	if len(packets) == 0 {
		return
	}
	v, _ := sendVectors.Get().(*vector)
	if v == nil {
		v = new(vector)
	}
	defer sendVectors.Put(v)
	_ = s.raw.Control(func(fd uintptr) { // fails only once closed, when nothing is pending
		for len(packets) > 0 {
			n, err := v.send(fd, packets)
			if errors.Is(err, syscall.EAGAIN) {
				return // lost, like any datagram
			} else if err != nil {
				u.mu.Lock()
				defer u.mu.Unlock()
				u.end(s, err)
				return
			}
			packets = packets[n:]
		}
	})
}

// retire stops new requests from using s, and closes it if it has none open.
func (u *udpSockets) retire(s *udpSocket) {
	if u.slots[s.slot] == s {
		if len(u.open) >= maxUDPSockets && len(s.pending) > 0 {
			return
		}
		u.slots[s.slot] = nil
	}
	if len(s.pending) == 0 {
		u.end(s, nil)
	}
}

// end has the reader close s, and fail with err whatever is pending: an ICMP error
// does not say which request it is for. Nobody else closes a socket, because that
// waits for the reader, which may be the caller or be waiting for it.
func (u *udpSockets) end(s *udpSocket, err error) {
	if _, open := u.open[s]; !open {
		return
	}
	if u.slots[s.slot] == s {
		u.slots[s.slot] = nil
	}
	delete(u.open, s)
	s.err = err
	s.expiry.Stop()
	_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
}

func (u *udpSockets) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for s := range u.open {
		u.end(s, net.ErrClosed)
	}
}
