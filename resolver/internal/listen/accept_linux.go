package listen

import "golang.org/x/sys/unix"

// yieldConnections sends new connections to the second socket that bound the port,
// which is a successor's. Whenever there is no second, the kernel chooses as usual.
// If the second is our own, its queue is still emptied before it closes.
func yieldConnections(fd int) error {
	second := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: 1, Filter: &second})
}

// shareConnections undoes what a listener that has gone did by yieldConnections,
// which stays with the port's other sockets.
func shareConnections(fd int) error {
	return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DETACH_REUSEPORT_BPF, 0)
}
