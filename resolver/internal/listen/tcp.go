package listen

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const (
	// tcpIdleTime is how long a client has to send its next whole query.
	tcpIdleTime = 10 * time.Second
	// tcpWriteTime is how long a client may leave a reply unread.
	tcpWriteTime = 2 * time.Second
	// tcpStopTime is how long a stopping listener waits for a query on its way.
	tcpStopTime = 100 * time.Millisecond
	// maxPipelined is how many of one connection's queries may be unanswered
	// before we stop reading from it.
	maxPipelined = 64
	// maxStalled is how many connections may be holding a reply that their client
	// has no room for. Any more are closed.
	maxStalled = 64
	// tcpSendBuffer keeps the kernel from holding megabytes for such a client.
	tcpSendBuffer = 16 << 10
)

type tcpConn struct {
	*net.TCPConn
	listener *Listener
	client   netip.Addr
	// stopBy is when reading must end, in Unix nanoseconds; 0 until stopped.
	stopBy atomic.Int64
	// active is when the last query was read, likewise.
	active atomic.Int64

	// owed has an element for each deferred reply that is not yet written.
	owed    chan struct{}
	writing sync.Mutex
}

func (l *Listener) accept(h Handler) {
	for n := 0; ; n++ {
		conn, err := l.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(50 * time.Millisecond) // out of descriptors or memory, for now
			continue
		}
		_ = conn.SetWriteBuffer(tcpSendBuffer) // fails only once closed
		from := conn.RemoteAddr().(*net.TCPAddr).AddrPort()
		from = netip.AddrPortFrom(from.Addr().Unmap(), from.Port())
		c := &tcpConn{TCPConn: conn, listener: l, client: from.Addr(), owed: make(chan struct{}, maxPipelined)}
		c.active.Store(time.Now().UnixNano())
		l.conns.add(c)
		l.workers.Go(func() {
			defer l.conns.remove(c)
			c.serve(h, &Client{Addr: from, Worker: n % Workers, TCP: true, Path: c})
		})
	}
}

// serve reads queries, and answers each as soon as it can, in any order (RFC 7766).
func (c *tcpConn) serve(h Handler, client *Client) {
	in := bufio.NewReaderSize(c, 256)
	var packet []byte
	for {
		// Wait for room, so that Expect never has to.
		c.owed <- struct{}{}
		<-c.owed
		var err error
		if packet, err = c.read(in, packet); err != nil {
			break
		}
		withBuffer(func(buf []byte) {
			if reply := h(buf[2:2], packet, client); len(reply) > 0 {
				c.writing.Lock()
				defer c.writing.Unlock()
				c.write(buf, reply)
			}
		})
	}
	// A client that has closed its half is still owed its replies.
	for range maxPipelined {
		c.owed <- struct{}{}
	}
	c.Close()
}

// read returns the next query, reusing buf. Like the kernel with a datagram, it
// cuts one that is too long.
func (c *tcpConn) read(in *bufio.Reader, buf []byte) ([]byte, error) {
	if err := c.SetReadDeadline(time.Now().Add(tcpIdleTime)); err != nil {
		return nil, err
	}
	if by := c.stopBy.Load(); by != 0 {
		c.stopAt(by)
	}
	prefix, err := in.Peek(2)
	if err != nil {
		return nil, err
	}
	size := int(binary.BigEndian.Uint16(prefix))
	kept := min(size, maxQuery)
	buf = append(buf[:0], make([]byte, 2+kept)...)
	if _, err := io.ReadFull(in, buf); err != nil {
		return nil, err
	}
	c.active.Store(time.Now().UnixNano())
	_, err = in.Discard(size - kept)
	return buf[:copy(buf, buf[2:])], err
}

func (c *tcpConn) stopAt(nanos int64) {
	c.stopBy.Store(nanos)
	_ = c.SetReadDeadline(time.Unix(0, nanos)) // fails only once closed
}

func (c *tcpConn) Expect() { c.owed <- struct{}{} }

func (c *tcpConn) Reply(_ *Client, render func([]byte) []byte) {
	go func() {
		defer func() { <-c.owed }()
		c.writing.Lock()
		defer c.writing.Unlock()
		withBuffer(func(buf []byte) { c.write(buf, render(buf[2:2])) })
	}()
}

// write frames and sends reply, which was rendered at buf[2:] if it fitted there.
func (c *tcpConn) write(buf, reply []byte) {
	framed := append(binary.BigEndian.AppendUint16(buf[:0], uint16(len(reply))), reply...)
	if c.send(framed) != nil {
		// Half a message may have gone. A reset also frees what the kernel holds.
		_ = c.SetLinger(0) // fails only once closed
		c.Close()
	}
}

var errTooManyStalled = errors.New("too many clients are not reading their replies")

func (c *tcpConn) send(data []byte) error {
	raw, err := c.SyscallConn()
	if err = errors.Join(err, c.SetWriteDeadline(time.Now().Add(tcpWriteTime))); err != nil {
		return err
	}
	sent := 0
	if err := raw.Write(func(fd uintptr) bool {
		sent, _ = syscall.Write(int(fd), data) // Write, below, meets any error again
		return true
	}); err != nil || sent == len(data) {
		return err
	}
	stalled := c.listener.conns.stalled
	select {
	case stalled <- struct{}{}:
		defer func() { <-stalled }()
	default:
		return errTooManyStalled
	}
	_, err = c.Write(data[max(sent, 0):])
	return err
}
