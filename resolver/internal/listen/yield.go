package listen

import (
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// turnTime is how long a heavy client's reader may work before others are looked at.
const turnTime = time.Millisecond

// epoch is the zero of the times that readers keep.
var epoch = time.Now()

// yielder lets a goroutine whose socket is never empty give way to other sockets.
//
// The runtime polls the network only when it has nothing to run, or else every 10 ms,
// so runtime.Gosched would not do. The goroutine has to wait for the poller itself,
// which it does on a pipe. Those that yield come back one at each poll, in order.
type yielder struct {
	// out is kept so that outFD stays open.
	out   *os.File
	outFD uintptr
	in    syscall.RawConn // nil if there is no pipe

	mu      sync.Mutex
	written bool
	// step is y.advance, which would be allocated at each use.
	step func(fd uintptr) bool
}

// A flood's thousand connections must not queue ahead of a heavy UDP client, so each
// transport has its own. They last as long as the process.
var (
	udpYielder = sync.OnceValue(newYielder)
	tcpYielder = sync.OnceValue(newYielder)
)

func newYielder() *yielder {
	y := new(yielder)
	y.step = y.advance
	in, out, err := os.Pipe()
	if err == nil {
		y.out = out
		y.outFD = out.Fd()
		y.in, _ = in.SyscallConn() // fails only for a nil file
	}
	return y
}

// yield returns once every socket that was ready has had its goroutine woken.
func (y *yielder) yield() {
	if y.in == nil {
		runtime.Gosched()
		return
	}
	y.mu.Lock()
	defer y.mu.Unlock()
	_ = y.in.Read(y.step) // the pipe is never closed
}

// advance makes the pipe readable and has Read wait for it, and then empties it.
func (y *yielder) advance(fd uintptr) (done bool) {
	if y.written {
		y.written = false
		readToken(fd)
		return true
	}
	y.written = writeToken(y.outFD)
	return !y.written
}

// turn times one worker's unbroken run of full batches. The zero value has not begun.
type turn struct{ start time.Duration }

// over is called after each full batch, and begins the turn if need be.
func (t *turn) over(now time.Duration) bool {
	if t.start == 0 {
		t.start = now
	}
	return now-t.start >= turnTime
}

// end is called when the worker waits for the poller, for whatever reason.
func (t *turn) end() { t.start = 0 }

// A connection yields after each tcpTurn queries that came within tcpStreakGap of one another.
const (
	tcpTurn      = 32
	tcpStreakGap = time.Millisecond
)

// tcpStreak counts such queries.
type tcpStreak struct {
	queries int
	last    int64
}

// add counts a query that was read at a time in nanoseconds, and reports whether the turn is over.
func (s *tcpStreak) add(at int64) bool {
	if at-s.last > int64(tcpStreakGap) {
		s.queries = 0
	}
	s.last = at
	s.queries++
	return s.queries%tcpTurn == 0
}
