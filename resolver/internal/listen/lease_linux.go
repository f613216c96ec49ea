package listen

import (
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"
)

// leaseGuard keeps room for the daemon's own queries in the queue of a host process that
// floods from the same address. From half full down to a quarter, the kernel admits no other.
type leaseGuard struct {
	filter []unix.SockFilter

	mu sync.Mutex
	on bool
}

// fromHost reports whether the flow has the source that the daemon's own queries have.
func (f flow) fromHost() bool { return f.client == f.local }

// newLeaseGuard returns nil, which does nothing, if q needs none.
func newLeaseGuard(q *queue, leaseName string) *leaseGuard {
	if !q.fromHost() {
		return nil
	}
	return &leaseGuard{filter: onlyName(leaseName)}
}

// onlyName is a socket filter that passes the queries whose name begins with the whole
// 32-bit words of name.
func onlyName(name string) []unix.SockFilter {
	const nameOffset = 8 + headerSize // the filter sees the UDP header too
	words := len(name) / 4
	var filter []unix.SockFilter
	for i := range words {
		toDrop := uint8(2*(words-i) - 1)
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS, K: uint32(nameOffset + 4*i)},
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: binary.BigEndian.Uint32([]byte(name[4*i:])), Jf: toDrop})
	}
	pass := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: ^uint32(0)}
	drop := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K}
	return append(filter, pass, drop)
}

// adjust is called after each round, and told whether that left a backlog.
func (g *leaseGuard) adjust(fd int, backlog bool) {
	if g == nil {
		return
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if !backlog && !g.on {
		return
	}
	state, err := readQueueState(fd)
	switch {
	case err != nil:
	case g.on && (!backlog || state.used < state.size/4):
		g.on = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_FILTER, 0) != nil
	case !g.on && state.used > state.size/2:
		program := unix.SockFprog{Len: uint16(len(g.filter)), Filter: &g.filter[0]}
		g.on = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &program) == nil
	}
}
