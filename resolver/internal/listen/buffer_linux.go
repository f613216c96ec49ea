package listen

import "golang.org/x/sys/unix"

// LimitQueue bounds the kernel memory of the queries that wait on the UDP socket, and
// likewise on all heavy clients' sockets together. With 0, or more than the default,
// they have the default.
func (l *Listener) LimitQueue(bytes int64) {
	size := receiveBuffer
	if bytes > 0 {
		size = int(min(bytes/2, receiveBuffer)) // the kernel doubles what it is asked for
	}
	l.udp.isolation.limitBuffer(size)
	_ = control(l.udp.raw, func(fd int) error { // it keeps the size that it has
		return setBuffer(fd, unix.SO_RCVBUFFORCE, unix.SO_RCVBUF, size)
	})
}
