//go:build e2e && linux

package failopen_test

import (
	"fmt"
	"testing"
	"time"
)

// statefulFirewall accepts DNS, but only as part of a tracked flow.
func statefulFirewall(hook string) string {
	return fmt.Sprintf(`table inet firewall { chain filter {
		type filter hook %s priority 0; policy drop;
		iif lo accept
		oif lo accept
		ct status dnat accept
		meta l4proto ipv6-icmp accept
		ct state established,related accept
		ct state new th dport { 53, 5353 } accept
	}; }`, hook)
}

func TestStepsAsideForAFirewallAndReturns(t *testing.T) {
	t.Parallel()
	for hook, dropped := range map[string]string{"input": "queries", "output": "replies"} {
		t.Run(hook, func(t *testing.T) {
			l := newLab(t)
			cfg, nameservers := l.intercepting("daemon")
			d := l.start(cfg)
			pods := l.clientsIn("pod", l.routed.Namespace, linkLocals...)
			l.reach("daemon", pods...)

			l.nft(statefulFirewall(hook))
			l.eventually("stepping aside", func() error {
				if err := pods[0].expect(50*time.Millisecond, "backend"); d.metric("aside firewall") == 0 {
					return fmt.Errorf("still serving: %w", err)
				}
				return nil
			})
			d.wantLogged("reason=firewall dropped=" + dropped)
			l.reach("backend", pods...)
			l.reach("daemon-host", l.clientsIn("host", l.node, nameservers...)...)
			finish := l.load(pods...)
			l.wantUnchanged(d)
			finish()

			l.nft("add table ip unrelated")
			d.await("trials_total", 1)
			if got, err := pods[0].ask(time.Second); err == nil {
				t.Errorf("the trial query was answered by %s", got)
			}
			finish = l.load(pods...)
			l.wantUnchanged(d)
			l.nft("delete table inet firewall")
			l.reach("daemon", pods...)
			finish()
			d.await("aside firewall", 0)
		})
	}
}

func (l *lab) wantUnchanged(d *daemon) {
	l.Helper()
	before := d.metric("writes_total")
	time.Sleep(settle)
	if after := d.metric("writes_total"); after != before {
		l.Errorf("%v writes while nothing changed", after-before)
	}
}

func TestTrackedQueriesPassAStatefulFirewall(t *testing.T) {
	t.Parallel()
	for _, hook := range []string{"input", "output"} {
		t.Run(hook, func(t *testing.T) {
			l := newLab(t)
			l.nft(statefulFirewall(hook))
			cfg := l.config("daemon")
			cfg.Tracked = true
			d := l.start(cfg)
			clients := l.clientsIn("pod", l.routed.Namespace, linkLocals...)
			l.reach("daemon", clients...)
			finish := l.load(clients...)
			l.wantUnchanged(d)
			finish()
			l.reach("daemon", clients...)
		})
	}
}
