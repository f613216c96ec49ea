package exchange

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/keeldns/keeldns/resolver/internal/wire"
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
	open  map[*udpSocket]struct{}
}

// A udpSocket is connected, so the kernel drops packets from any other source and
// reports ICMP errors. It closes when it is out of its slot and has nothing pending.
type udpSocket struct {
	conn    *net.UDPConn
	slot    int
	uses    int
	expiry  *time.Timer
	pending map[uint16]*Request
}

func (c *Client) sendUDP(req Request) (cancel func()) {
	u := &c.udp
	u.mu.Lock()
	s, err := c.socketFor(req.Fresh || req.Probe)
	if err != nil {
		u.mu.Unlock()
		req.Done(nil, err)
		return func() {}
	}
	id := randomID()
	for s.pending[id] != nil {
		id = randomID()
	}
	s.pending[id] = &req
	s.uses++
	u.mu.Unlock()

	var buf [320]byte
	msg := append(buf[:0], req.Msg...)
	binary.BigEndian.PutUint16(msg, id)
	if _, err := s.conn.Write(msg); err != nil {
		u.fail(s, err)
	}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if s.pending[id] == &req {
			delete(s.pending, id)
			u.retire(s) // it lost a race, so its flow may lead nowhere
		}
	}
}

func (c *Client) socketFor(fresh bool) (*udpSocket, error) {
	u := &c.udp
	slot := rand.IntN(udpSlots)
	old := u.slots[slot]
	if old != nil && (!fresh && old.uses < udpSocketUses || len(u.open) >= maxUDPSockets) {
		if len(old.pending) >= maxUDPPending {
			return nil, errTooManyRequests
		}
		return old, nil
	}
	conn, err := c.dialer.DialUDP(c.ctx, "udp", netip.AddrPort{}, c.addr)
	if err != nil {
		return nil, err
	}
	if old != nil {
		u.retire(old)
	}
	s := &udpSocket{conn: conn, slot: slot, pending: make(map[uint16]*Request)}
	s.expiry = time.AfterFunc(udpSocketAge, func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		if u.retire(s); u.slots[slot] == s {
			s.expiry.Reset(udpSocketAge)
		}
	})
	u.slots[slot], u.open[s] = s, struct{}{}
	c.workers.Go(func() { c.readUDP(s) })
	return s, nil
}

// retire stops new requests from using s, and closes it if it has none open.
func (u *udpSockets) retire(s *udpSocket) {
	if u.slots[s.slot] == s {
		if len(u.open) >= maxUDPSockets && len(s.pending) > 0 {
			return
		}
		u.slots[s.slot] = nil
	}
	if _, open := u.open[s]; open && len(s.pending) == 0 {
		delete(u.open, s)
		s.expiry.Stop()
		s.conn.Close()
	}
}

// fail ends every request on s: an ICMP error does not say which one it is for.
func (u *udpSockets) fail(s *udpSocket, err error) {
	u.mu.Lock()
	failed := s.pending
	s.pending = nil
	u.retire(s)
	u.mu.Unlock()
	for _, req := range failed {
		req.Done(nil, err)
	}
}

func (u *udpSockets) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for s := range u.open {
		s.expiry.Stop()
		s.conn.Close()
	}
}

func (c *Client) readUDP(s *udpSocket) {
	raw, err := s.conn.SyscallConn()
	var packet []byte
	var readErr error
	read := func(fd uintptr) (done bool) {
		packet, readErr = readPacket(int(fd))
		return !errors.Is(readErr, syscall.EAGAIN)
	}
	for err == nil {
		if err = raw.Read(read); err == nil {
			if err = readErr; err == nil {
				c.deliver(s, packet)
			}
		}
	}
	c.udp.fail(s, err)
}

// packetBuffers can hold any datagram, since a server may ignore the size that we
// advertise. One is borrowed only for the system call, never while waiting.
var packetBuffers = make(chan *[1 << 16]byte, 8)

func readPacket(fd int) ([]byte, error) {
	var buf *[1 << 16]byte
	select {
	case buf = <-packetBuffers:
	default:
		buf = new([1 << 16]byte)
	}
	n, err := syscall.Read(fd, buf[:])
	packet := slices.Clone(buf[:max(n, 0)])
	select {
	case packetBuffers <- buf:
	default:
	}
	return packet, err
}

func (c *Client) deliver(s *udpSocket, packet []byte) {
	if len(packet) < wire.HeaderLen {
		c.stray()
		return
	}
	u, id := &c.udp, binary.BigEndian.Uint16(packet)
	u.mu.Lock()
	req := s.pending[id]
	if req == nil || !wire.Matches(req.Msg, packet) {
		u.mu.Unlock()
		c.stray()
		return
	}
	delete(s.pending, id)
	if u.slots[s.slot] != s {
		u.retire(s)
	}
	u.mu.Unlock()
	req.Done(packet, nil)
}
