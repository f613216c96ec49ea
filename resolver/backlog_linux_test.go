package resolver

import (
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/keeldns/keeldns/internal/dnstest"
	"github.com/keeldns/keeldns/resolver/internal/listen"
)

// BenchmarkBacklog times hits from socket to socket. The queries are sent before the
// clock starts and the replies are read after it stops, so the clients take no core
// from the server. Run it with -cpu 1,2,4 to see how one socket scales.
func BenchmarkBacklog(b *testing.B) {
	const clients, each, names = 32, 64, 1000
	c, query := newBenchClient(b, 2*names, nil), numbered(b)
	c.fill(b, names)
	addr, err := dnstest.FreeAddr("127.0.0.1")
	if err != nil {
		b.Fatal(err)
	}
	var conns [clients]*net.UDPConn
	for i := range conns {
		if conns[i], err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(addr)); err != nil {
			b.Fatal(err)
		}
		defer conns[i].Close()
	}
	var busy time.Duration
	for range b.N { // b.Loop would do its first run before -cpu takes effect
		l, err := listen.Bind(addr, listen.Options{Conns: listen.NewConns(1, func() {})})
		if err != nil {
			b.Fatal(err)
		}
		for i := range clients * each {
			if _, err := conns[i%clients].Write(query(i % names)); err != nil {
				b.Fatal(err)
			}
		}
		busy += serveBacklog(b, l, c.handle, clients*each)
		for i := range clients * each {
			_ = conns[i%clients].SetReadDeadline(time.Now().Add(time.Second)) // fails only once closed
			if _, err := conns[i%clients].Read(c.out[:cap(c.out)]); err != nil {
				b.Fatal(err)
			}
		}
	}
	b.ReportMetric(float64(busy)/float64(b.N*clients*each), "ns/hit")
	b.ReportMetric(0, "ns/op") // that would be mostly the clients' time
}

// serveBacklog returns how long l takes to reach the last of the queries that wait at
// it, and closes it. The sending of the last batch is left out.
func serveBacklog(b *testing.B, l *listen.Listener, handle listen.Handler, queries int32) time.Duration {
	defer l.Close()
	var handled atomic.Int32
	done, start := make(chan struct{}), time.Now()
	l.Serve(func(out, packet []byte, from *listen.Client) []byte {
		if handled.Add(1) == queries {
			close(done)
		}
		return handle(out, packet, from)
	})
	select {
	case <-done:
	case <-time.After(5 * time.Second):
		b.Skipf("the socket held %d of %d queries: run as root, or raise net.core.rmem_max to 2 MiB", handled.Load(), queries)
	}
	return time.Since(start)
}
