package listen

import (
	"net"
	"syscall"
	"time"
)

const (
	// replyRoom holds any UDP reply, so that rendering one does not allocate.
	replyRoom = 4096
	// receiveBuffer is asked of the kernel, which may grant less, to ride out
	// bursts and pauses.
	receiveBuffer = 2 << 20
)

var replyBuffers = make(chan []byte, 16)

// withBuffer lends f an empty buffer.
func withBuffer(f func(buf []byte)) {
	var buf []byte
	select {
	case buf = <-replyBuffers:
	default:
		buf = make([]byte, 0, replyRoom)
	}
	f(buf)
	select {
	case replyBuffers <- buf:
	default:
	}
}

type udpSocket struct {
	conn *net.UDPConn
	raw  syscall.RawConn
	// A wildcard socket must be told which address to reply from.
	wildcard bool
	inet6    bool
}

func newUDPSocket(conn *net.UDPConn, wildcard bool) (*udpSocket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &udpSocket{conn: conn, raw: raw, wildcard: wildcard, inet6: conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Is6()}
	return s, control(raw, s.configure)
}

func (s *udpSocket) Expect() {}

func (s *udpSocket) Reply(to *Client, render func([]byte) []byte) {
	withBuffer(func(buf []byte) { s.send(render(buf), to) })
}

// stop makes serve finish what is queued, and return.
func (s *udpSocket) stop() {
	// Diverting fails if the address has gone, and then nothing arrives anyway.
	_ = control(s.raw, s.divert)
	_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
}
