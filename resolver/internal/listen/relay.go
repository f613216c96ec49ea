package listen

import (
	"bufio"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// relayBuffer is how much of each direction a relayed connection holds.
	relayBuffer = 4 << 10
	// A stopping listener lets a relayed connection go on until it has been quiet for
	// relayQuietTime, so that a transfer can finish, but for relayStopTime at most.
	relayQuietTime = time.Second
	relayStopTime  = 10 * time.Second
	// relayLingerTime is how long a server may be quiet once its client has closed.
	relayLingerTime = 30 * time.Second
	// relayCheck is how often a relayed connection looks whether it should end.
	relayCheck = 250 * time.Millisecond
)

// errRelayed means that the next message on a connection is for the [Relay].
var errRelayed = errors.New("the connection is to be relayed")

// Relay joins clients' TCP connections to another server. From the first message that
// it takes, bytes pass both ways unread, and the two ends decide when to close.
type Relay struct {
	// Takes is shown each message. One that is too long to be a query is taken unseen.
	Takes func(message []byte) bool
	// Dial connects to the server. Done is called once that connection is closed.
	Dial func(from *Client) (server *net.TCPConn, done func(), err error)
}

// SetRelay takes effect for the connections that are accepted next. Nil relays none.
func (l *Listener) SetRelay(r *Relay) { l.relay.Store(r) }

// reader has room to show a whole query to r, unless that is nil.
func (r *Relay) reader(conn io.Reader) *bufio.Reader {
	if r == nil {
		return bufio.NewReaderSize(conn, 256)
	}
	return bufio.NewReaderSize(conn, 2+maxQuery)
}

// check returns errRelayed if r takes the next message, which has that size. It consumes nothing.
func (r *Relay) check(in *bufio.Reader, size int) error {
	if r == nil {
		return nil
	}
	if size > maxQuery {
		return errRelayed
	}
	framed, err := in.Peek(2 + size)
	if err == nil && r.Takes(framed[2:]) {
		return errRelayed
	}
	return err
}

// splice returns when the server has closed, either end has failed, or the listener
// has stopped. Nothing else may be written to the client meanwhile.
func (c *tcpConn) splice(in *bufio.Reader, client *Client) {
	c.used.Store(true)
	server, done, err := c.relay.Dial(client)
	if err != nil {
		_ = c.SetLinger(0) // a reset is the nearest thing to the server's refusal
		return
	}
	defer done()
	_ = c.SetDeadline(time.Time{}) // fails only once closed
	var copying sync.WaitGroup
	defer copying.Wait()
	defer c.Close()
	defer server.Close()
	// Each direction sends at most one value.
	ended := make(chan error, 2)
	var clientClosed atomic.Bool
	copying.Go(func() { ended <- c.pass(c.TCPConn, server) })
	copying.Go(func() {
		err := c.pass(server, in)
		switch {
		case errors.Is(err, io.EOF):
			clientClosed.Store(true)
			_ = server.CloseWrite() // if that fails, so does the other direction
		case !errors.Is(err, os.ErrDeadlineExceeded): // which means that the listener is stopping
			ended <- err
		}
	})
	if !errors.Is(c.awaitEnd(ended, &clientClosed), io.EOF) {
		_ = c.SetLinger(0)
	}
}

// awaitEnd returns what ended the connection: io.EOF for an orderly close.
func (c *tcpConn) awaitEnd(ended <-chan error, clientClosed *atomic.Bool) error {
	check := time.NewTicker(relayCheck)
	defer check.Stop()
	for {
		select {
		case err := <-ended:
			return err
		case now := <-check.C:
			stopped := c.stopBy.Load()
			quiet := now.Sub(time.Unix(0, c.active.Load()))
			switch {
			case clientClosed.Load() && quiet > relayLingerTime:
				return io.EOF
			case stopped == 0:
			case quiet > relayQuietTime:
				return io.EOF
			case now.Sub(time.Unix(0, stopped)) > relayStopTime:
				return os.ErrDeadlineExceeded
			}
		}
	}
}

// pass copies until either side fails or ends, and says how.
func (c *tcpConn) pass(to io.Writer, from io.Reader) error {
	buf := make([]byte, relayBuffer)
	for {
		n, err := from.Read(buf)
		if err != nil {
			return err
		}
		c.active.Store(time.Now().UnixNano())
		_, err = to.Write(buf[:n])
		if err != nil {
			return err
		}
	}
}
