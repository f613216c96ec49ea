//go:build linux

package lab

import (
	"net/netip"
	"testing"

	"github.com/miekg/dns"
)

// Nameserver runs a server outside Kubernetes, on port 53 of a host. It gives
// answer as the address of every name in zone, and denies all other names.
// Every host's resolv.conf starts out naming [ControlPlane].
func Nameserver(t testing.TB, h Host, zone string, answer netip.Addr) (stop func()) {
	t.Helper()
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.RecursionAvailable = true
		switch question := query.Question[0]; {
		case !dns.IsSubDomain(zone, question.Name):
			reply.Rcode = dns.RcodeNameError
		case question.Qtype == dns.TypeA:
			header := dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 30}
			reply.Answer = []dns.RR{&dns.A{Hdr: header, A: answer.AsSlice()}}
		}
		_ = w.WriteMsg(reply) // a client that raced us may be gone
	})
	udp, tcp, err := h.Network().Listen(netip.AddrPortFrom(h.Addr(), 53))
	Must(t, err)

	servers := []*dns.Server{{PacketConn: udp, Handler: handler}, {Listener: tcp, Handler: handler}}
	events := make(chan error, 2*len(servers)) // each server's start, and then its end
	for _, server := range servers {
		server.NotifyStartedFunc = func() { events <- nil }
		go func() { events <- server.ActivateAndServe() }()
		Must(t, <-events)
	}
	return undo(t, func() {
		for _, server := range servers {
			Must(t, server.Shutdown())
			Must(t, <-events)
		}
	})
}
