package handover

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// maxClaims bounds the claims that are read.
const maxClaims = 4096

func publish(name string) (io.Closer, error) {
	return net.ListenUnixgram("unixgram", &net.UnixAddr{Name: name})
}

// published returns what follows prefix in the names of abstract sockets. Without
// /proc it finds none, and a port in use is then an error, as it is for a stranger.
func published(prefix string) []string {
	table, err := os.Open("/proc/thread-self/net/unix")
	if err != nil {
		return nil
	}
	defer table.Close()
	var names []string
	for lines := bufio.NewScanner(table); lines.Scan() && len(names) < maxClaims; {
		if _, name, found := strings.Cut(lines.Text(), " "+prefix); found {
			names = append(names, name)
		}
	}
	return names
}

func taken(addr netip.AddrPort) bool {
	config := net.ListenConfig{Control: func(_, _ string, raw syscall.RawConn) error {
		// If this fails, an absent address counts as free.
		return raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_IP, unix.IP_FREEBIND, 1) })
	}}
	conn, err := config.ListenPacket(context.Background(), "udp", addr.String())
	if err == nil {
		conn.Close()
	}
	return errors.Is(err, unix.EADDRINUSE)
}
