package failopen

import (
	"errors"
	"fmt"
	"net"

	"golang.org/x/sys/unix"
)

// An instance is known by the time at which it attached, in nanoseconds since
// boot, and it signs the rules that it writes with that. For as long as it looks
// after them it holds an abstract socket of that name, which everything in the
// node's network namespace can see and which the kernel releases on any death.
type instance struct {
	id     uint64
	socket *net.UnixConn
}

func newInstance() (*instance, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		return nil, fmt.Errorf("read the clock: %w", err)
	}
	id := uint64(now.Nano())
	socket, err := bindInstance(id)
	if err != nil {
		return nil, fmt.Errorf("announce this instance: %w", err)
	}
	return &instance{id: id, socket: socket}, nil
}

func bindInstance(id uint64) (*net.UnixConn, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@keeldns/host/", id)})
}

func (i *instance) close() { i.socket.Close() }

// yieldsTo reports whether writer is newer than i, and running. It binds rather
// than connects, which SELinux may forbid between pods.
func (i *instance) yieldsTo(writer uint64) bool {
	if writer <= i.id {
		return false
	}
	socket, err := bindInstance(writer)
	if err == nil {
		socket.Close()
	}
	return errors.Is(err, unix.EADDRINUSE)
}
