package race_test

import (
	"testing"
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/health"
	"github.com/keeldns/keeldns/internal/dnstest"
)

// In these scenarios the first server is private and knows every name, and the
// second is public and denies them all.
const denied = dns.RcodeNameError

func TestBackupIsLeftAloneWhileTheFirstAnswers(t *testing.T) {
	play(t, ordered, servers(dnstest.After(5*ms, healthy), nxdomain), func(s *stage) {
		s.stream(500, 500, ok, 6*ms)
		if n := s.net[1].Asked(); n != 0 {
			s.Errorf("the backup got %d queries", n)
		}
	})
}

func TestBackupNeverOverrulesALiveServer(t *testing.T) {
	for _, delay := range []time.Duration{15 * ms, 200 * ms, 2990 * ms} {
		for _, probe := range []dnstest.Script{healthy, dnstest.Rcode(dns.RcodeRefused), silent} {
			for _, rate := range []int{1, 500} {
				play(t, ordered, servers(probes(probe, when("q", dnstest.After(delay, healthy), healthy)), nxdomain), func(s *stage) {
					s.settle()
					if o := s.want("first.test.", ok, ms); o.Backup {
						s.Error("the first server's answer is marked as a backup's")
					}
					s.stream(4*rate, rate, ok, delay+ms)
				})
			}
		}
	}
}

func TestBackupNeverOverrulesADistantServer(t *testing.T) {
	for _, rtt := range []time.Duration{60 * ms, 900 * ms, 2900 * ms} {
		play(t, ordered, servers(dnstest.After(rtt, healthy), nxdomain), func(s *stage) {
			s.settle()
			s.stream(100, 10, ok, rtt+ms)
		})
	}
}

func TestBackupDoesNotWinFromOneLostPacket(t *testing.T) {
	lost := make(chan struct{}, 1)
	lost <- struct{}{}
	play(t, ordered, servers(probes(healthy, func(q dnstest.Query) *dns.Msg {
		select {
		case <-lost:
			return nil
		default:
			return healthy(q)
		}
	}), nxdomain), func(s *stage) {
		s.settle()
		s.want("a.test.", ok, 21*ms)
	})
}

func TestBackupIsHeldForThreeSecondsAtMost(t *testing.T) {
	play(t, ordered, servers(probes(healthy, silent), nxdomain), func(s *stage) {
		s.settle()
		if o := s.want("a.test.", denied, 3*time.Second); o.took != 3*time.Second || !o.Backup {
			s.Errorf("released after %v, as a backup's: %v", o.took, o.Backup)
		}
		if n := s.net[1].Asked(); n != 1 {
			s.Errorf("the backup was asked %d times for an answer that it had given", n)
		}
	})
}

func TestOrderedFailoverAndReturn(t *testing.T) {
	for name, c := range map[string]struct {
		fault  dnstest.Script
		within time.Duration
	}{"silent": {silent, 71 * ms}, "closed port": {nil, ms}, "SERVFAIL": {servfail, ms}} {
		for _, rate := range []int{2, 500, 5000} {
			t.Run(name, func(t *testing.T) {
				play(t, ordered, servers(healthy, nxdomain), func(s *stage) {
					s.settle()
					s.net[0].Set(c.fault)
					s.stream(max(rate/5, 1), rate, denied, c.within)
					time.Sleep(time.Minute)
					if o := s.want("later.test.", denied, ms); !o.Backup {
						s.Error("the answer is not marked as a backup's")
					}
					s.net[0].Set(healthy)
					time.Sleep(1001 * ms)
					s.want("back.test.", ok, ms)
				})
			})
		}
	}
}

func TestOrderedFailoverAmidSlowNames(t *testing.T) {
	play(t, ordered, servers(probes(healthy, dnstest.After(50*ms, healthy)), healthy), func(s *stage) {
		s.settle()
		time.AfterFunc(time.Second, func() { s.net[0].Set(silent) })
		s.stream(1000, 500, ok, 100*ms)
	})
}

func TestOrderedSilentFromTheStart(t *testing.T) {
	for _, idle := range []time.Duration{0, time.Minute} {
		play(t, ordered, servers(silent, silent, silent, nxdomain), func(s *stage) {
			time.Sleep(idle)
			s.want("a.test.", denied, 101*ms)
			s.want("b.test.", denied, ms)
		})
	}
}

func TestServerThatIgnoresProbesComesBack(t *testing.T) {
	play(t, ordered, servers(silent, nxdomain), func(s *stage) {
		s.want("a.test.", denied, 100*ms)
		s.wantStates(health.Down, health.Up)
		s.net[0].Set(probes(silent, healthy))
		time.Sleep(2 * time.Second)
		s.want("b.test.", ok, ms)
	})
}

func TestProbesShowNoPrivateNameToABackup(t *testing.T) {
	play(t, ordered, servers(healthy, silent), func(s *stage) {
		s.stream(50, 10, ok, ms)
		queries, probes := s.net[1].Take()
		if len(queries) > 0 || len(probes) < 5 {
			s.Fatalf("the backup got %d queries and %d probes", len(queries), len(probes))
		}
		for _, probe := range probes {
			if !probe.IsProbe() {
				s.Errorf("the backup was probed with %s", probe.Name())
			}
		}
	})
}
