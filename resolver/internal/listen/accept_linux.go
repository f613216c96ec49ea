package listen

import "golang.org/x/sys/unix"

// yieldConnections sends new connections to the second socket that bound the port,
// which is a successor's. Whenever there is no second, the kernel chooses as usual.
func yieldConnections(fd int) error {
	second := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1}
	return unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, &unix.SockFprog{Len: 1, Filter: &second})
}
