//go:build linux

package lab

import (
	"context"
	"io"
	"net"
	"net/netip"
	"sync"
	"testing"
)

// Balancer runs a load balancer for the API server on port 6443 of a host. The
// function it returns ends every open connection, as a balancer's reload does.
func Balancer(t testing.TB, h Host) (dropConnections func()) {
	t.Helper()
	udp, listener, err := h.Network().Listen(netip.AddrPortFrom(h.Addr(), 6443))
	Must(t, err)
	Must(t, udp.Close())

	var mu sync.Mutex
	var clients []net.Conn
	var running sync.WaitGroup
	running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			mu.Lock()
			clients = append(clients, client)
			mu.Unlock()
			running.Go(func() { relay(t.Context(), h.Network(), client) })
		}
	})
	t.Cleanup(func() {
		listener.Close()
		running.Wait()
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		for _, client := range clients {
			client.Close()
		}
		clients = nil
	}
}

// relay joins client to the API server until either side, or ctx, ends.
func relay(ctx context.Context, from Network, client net.Conn) {
	server, err := from.Dial(ctx, "tcp", netip.AddrPortFrom(ControlPlane.Addr(), 6443))
	if err != nil {
		client.Close()
		return
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	var copying sync.WaitGroup
	for to, source := range map[net.Conn]net.Conn{server: client, client: server} {
		copying.Go(func() {
			_, _ = io.Copy(to, source) // it is over, whatever the reason
			end()
		})
	}
	<-ctx.Done()
	client.Close()
	server.Close()
	copying.Wait()
}
