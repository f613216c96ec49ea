package handover

import (
	"net/netip"
	"strings"
)

// Claimed returns the address that an abstract Unix socket's name claims, if it is a claim.
func Claimed(socket string) (netip.AddrPort, bool) {
	name, ok := strings.CutPrefix(socket, claimPrefix)
	text, _, _ := strings.Cut(name, "/")
	addr, err := netip.ParseAddrPort(text)
	return addr, ok && err == nil
}

// Overlap reports whether sockets bound to a and b are in each other's way.
func Overlap(a, b netip.AddrPort) bool { return overlap(a, b) }
