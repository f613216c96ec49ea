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

type udpSocket struct {
	conn *net.UDPConn
	raw  syscall.RawConn
	// A wildcard socket must be told which address to reply from.
	wildcard bool
	inet6    bool
	replies  replyQueue
}

func newUDPSocket(conn *net.UDPConn, wildcard bool) (*udpSocket, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	s := &udpSocket{conn: conn, raw: raw, wildcard: wildcard, inet6: conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Is6()}
	s.replies.socket = s
	return s, control(raw, s.configure)
}

func (s *udpSocket) Expect() {}

// stop makes serve finish what is queued, and return.
func (s *udpSocket) stop() {
	// Diverting fails if the address has gone, and then nothing arrives anyway.
	_ = control(s.raw, s.divert)
	_ = s.conn.SetReadDeadline(time.Unix(1, 0)) // fails only once closed
}
