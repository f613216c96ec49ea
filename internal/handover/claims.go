// Package handover lets a keeldns start beside another without harming the node.
//
// A socket that shares a port gets queries from the moment that it binds. So an
// instance shares only with its own kind, which it knows by their claims, and only
// once it answers as well as they do.
package handover

import (
	"crypto/rand"
	"io"
	"net/netip"
	"slices"
	"strings"
	"sync"
)

// A claim is an abstract Unix socket named claimPrefix, an address, "/" and the
// instance. Everything in the network namespace can see it, and the kernel drops
// it however the process ends. Other versions read these names, so they are fixed.
const claimPrefix = "@keeldns/listen/"

// Claims says on which addresses this instance listens. It is safe for concurrent use.
type Claims struct {
	instance string
	mu       sync.Mutex
	held     map[netip.AddrPort]io.Closer
}

// NewClaims returns an instance that claims nothing.
func NewClaims() *Claims {
	return &Claims{instance: rand.Text()[:12], held: make(map[netip.AddrPort]io.Closer)}
}

// Set claims addrs and no others. Claim an address before binding it, and until
// it is closed. A claim that cannot be made costs only the overlap of an upgrade.
func (c *Claims) Set(addrs []netip.AddrPort) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	for addr, claim := range c.held {
		if !slices.Contains(addrs, addr) {
			claim.Close()
			delete(c.held, addr)
		}
	}
	for _, addr := range addrs {
		if c.held[addr] == nil {
			claim, err := publish(claimPrefix + addr.String() + "/" + c.instance)
			if err != nil {
				return err
			}
			c.held[addr] = claim
		}
	}
	return nil
}

// Others returns the addresses, in the way of any of ours, on which another
// instance listens. A claim counts only while its port is taken, since any process
// could make one.
func (c *Claims) Others(ours ...netip.AddrPort) []netip.AddrPort {
	var others []netip.AddrPort
	for _, name := range published(claimPrefix) {
		text, instance, _ := strings.Cut(name, "/")
		addr, err := netip.ParseAddrPort(text)
		if err == nil && instance != c.instance && !slices.Contains(others, addr) &&
			slices.ContainsFunc(ours, func(a netip.AddrPort) bool { return Overlap(a, addr) }) && taken(addr) {
			others = append(others, addr)
		}
	}
	return others
}

// AnyClaimed reports whether any instance on this host listens, or is about to.
func AnyClaimed() bool { return len(published(claimPrefix)) > 0 }

// Shared reports whether another instance has a socket in the way of addr.
func (c *Claims) Shared(addr netip.AddrPort) bool { return len(c.Others(addr)) > 0 }

// Claimed returns the address that an abstract Unix socket's name claims, if it is a claim.
func Claimed(socket string) (netip.AddrPort, bool) {
	name, ok := strings.CutPrefix(socket, claimPrefix)
	text, _, _ := strings.Cut(name, "/")
	addr, err := netip.ParseAddrPort(text)
	return addr, ok && err == nil
}

// Overlap reports whether sockets bound to a and b are in each other's way.
func Overlap(a, b netip.AddrPort) bool {
	return a == b || a.Port() == b.Port() && (a.Addr().IsUnspecified() || b.Addr().IsUnspecified())
}
