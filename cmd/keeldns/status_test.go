package main

import (
	"errors"
	"log/slog"
	"net/netip"
	"slices"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/keeldns/keeldns/internal/hostdns"
	"github.com/keeldns/keeldns/internal/report"
	"github.com/keeldns/keeldns/nodeagent"
	"github.com/keeldns/keeldns/resolver"
)

// The host is never attached, so nothing on this machine changes.
func TestStatusSaysWhileTheHostIsNotIntercepted(t *testing.T) {
	host, err := nodeagent.NewHost(nodeagent.HostConfig{Intercept: []netip.AddrPort{netip.MustParseAddrPort("127.0.0.1:253")}})
	if err != nil {
		t.Fatal(err)
	}
	d := &daemon{log: slog.New(slog.DiscardHandler), resolver: resolver.New(resolver.Options{}), reloads: newReloads(prometheus.NewRegistry())}
	defer d.resolver.Close()
	d.node = &node{Host: host, daemon: d}
	d.phase.Store(&phase{why: "starting"})
	for _, fault := range []error{errors.New("it names only a stub"), nil} {
		d.node.intercept(hostdns.Nameservers{}, fault)
		trouble := d.status(nil).Trouble
		if slices.ContainsFunc(trouble, func(t report.Trouble) bool { return t.Code == "not_intercepting" }) != (fault != nil) {
			t.Errorf("with the fault %v, the trouble is %v", fault, trouble)
		}
	}
}
