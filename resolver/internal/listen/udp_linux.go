package listen

import (
	"errors"
	"net"
	"net/netip"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

// maxQueuedBatches is more than a full receive buffer holds.
const maxQueuedBatches = 512

// freeBind sets an IPv4 option, which Linux honours on IPv6 sockets too.
func freeBind(fd int) error { return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_FREEBIND, 1) }

func (s *udpSocket) configure(fd int) error {
	// With CAP_NET_ADMIN the size is granted whatever net.core.rmem_max says.
	if unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, receiveBuffer) != nil {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, receiveBuffer); err != nil {
			return err
		}
	}
	switch {
	case !s.wildcard:
		return nil
	case s.inet6:
		return unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_RECVPKTINFO, 1)
	}
	return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_PKTINFO, 1)
}

// serve reads until the socket is stopped. One goroutine waits for packets, so a
// lone query wakes one thread. A full batch means a backlog, and calls in a helper
// that works until the backlog is gone.
func (s *udpSocket) serve(h Handler) {
	backlog, stopped := make(chan struct{}), make(chan struct{})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer close(stopped)
	for worker := 1; worker < Workers; worker++ {
		helpers.Go(func() { s.help(h, worker, backlog, stopped) })
	}

	b := newBatch(s, h, 0)
	// Returning false makes Read wait for the next packet. Read fails only at its
	// start or while waiting, so it is re-entered after a full batch.
	round := func(fd uintptr) bool { return b.round(fd) == batchSize || b.failed }
	for {
		if err := s.raw.Read(round); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			break
		}
		select {
		case backlog <- struct{}{}:
		default:
		}
	}
	_ = s.raw.Control(func(fd uintptr) { // fails only once closed
		for range maxQueuedBatches {
			if !round(fd) {
				return
			}
		}
	})
}

// divert connects the socket to a peer that never sends. It then keeps its queue
// and can still reply to anyone, but new queries go to whoever else has the port.
func (s *udpSocket) divert(fd int) error {
	const discard = 9
	addr := s.conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr()
	if s.wildcard {
		addr = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if s.inet6 {
		return unix.Connect(fd, &unix.SockaddrInet6{Addr: addr.As16(), Port: discard})
	}
	return unix.Connect(fd, &unix.SockaddrInet4{Addr: addr.As4(), Port: discard})
}

func (s *udpSocket) help(h Handler, worker int, backlog, stopped <-chan struct{}) {
	var b *batch // most sockets never need it
	var full bool
	round := func(fd uintptr) { full = b.round(fd) == batchSize }
	for {
		select {
		case <-stopped:
			return
		case <-backlog:
		}
		if worker >= runtime.GOMAXPROCS(0) {
			continue // asked each time, since the process may be moved to other CPUs
		}
		if b == nil {
			b = newBatch(s, h, worker)
		}
		for full = true; full; {
			select {
			case <-stopped:
				return
			default:
			}
			if s.raw.Control(round) != nil {
				return
			}
		}
	}
}
