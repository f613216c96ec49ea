package listen

import (
	"errors"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
)

// maxQueuedBatches is more than a full receive buffer holds.
const maxQueuedBatches = 512

// reader reads one socket. One goroutine waits for packets, so a lone query wakes one
// thread. A full batch means a backlog, and calls in a helper that works until the
// backlog is gone.
type reader struct {
	raw syscall.RawConn
	// round answers up to one batch, and reports whether more may be waiting.
	round func(fd uintptr, worker int) (more bool)
	// pause is called between two rounds of a backlog.
	pause func(worker int)
}

// run returns once the socket's deadline has passed, and what was queued is answered.
func (r *reader) run() {
	backlog := make(chan struct{})
	stopped := make(chan struct{})
	var helpers sync.WaitGroup
	defer helpers.Wait()
	defer close(stopped)
	for worker := 1; worker < Workers; worker++ {
		helpers.Go(func() { r.help(worker, backlog, stopped) })
	}

	// Returning false makes Read wait for the next packet. Read fails only at its
	// start or while waiting, so it is re-entered after a full batch.
	round := func(fd uintptr) bool { return r.round(fd, 0) }
	for {
		if err := r.raw.Read(round); errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, net.ErrClosed) {
			break
		}
		select {
		case backlog <- struct{}{}:
		default:
		}
		r.pause(0)
	}
	_ = r.raw.Control(func(fd uintptr) { // fails only once closed
		for range maxQueuedBatches {
			if !round(fd) {
				return
			}
		}
	})
}

func (r *reader) help(worker int, backlog, stopped <-chan struct{}) {
	var more bool
	round := func(fd uintptr) { more = r.round(fd, worker) }
	for {
		select {
		case <-stopped:
			return
		case <-backlog:
		}
		if worker >= runtime.GOMAXPROCS(0) {
			continue // asked each time, since the process may be moved to other CPUs
		}
		for r.raw.Control(round) == nil && more {
			select {
			case <-stopped:
				return
			default:
				r.pause(worker)
			}
		}
	}
}
