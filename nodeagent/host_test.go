package nodeagent

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
)

func hostAddrs(texts ...string) []netip.Addr {
	var ips []netip.Addr
	for _, text := range texts {
		ips = append(ips, netip.MustParseAddr(text))
	}
	return ips
}

func TestNewHostRefusesUnusableAddresses(t *testing.T) {
	var many []netip.Addr
	for i := range maxLocalIPs + 1 {
		many = append(many, hostAddrs(fmt.Sprint("169.254.20.", i+1))...)
	}
	for _, ips := range [][]netip.Addr{
		nil, {{}}, many, hostAddrs("127.0.0.1"), hostAddrs("::1"), hostAddrs("0.0.0.0"), hostAddrs("224.0.0.251"),
		hostAddrs("255.255.255.255"), hostAddrs("fe80::1"), hostAddrs("fd00::10%lo"), hostAddrs("169.254.20.10", "::ffff:127.0.0.1"),
	} {
		if _, err := NewHost(HostConfig{LocalIPs: ips}); err == nil {
			t.Errorf("NewHost accepted %v", ips)
		}
	}
}

func TestLocalIPsAreCanonical(t *testing.T) {
	got, err := localIPs(hostAddrs("fd00::10", "::ffff:169.254.20.10", "10.96.0.10", "169.254.20.10"))
	if want := hostAddrs("10.96.0.10", "169.254.20.10", "fd00::10"); err != nil || !slices.Equal(got, want) {
		t.Errorf("got %v, %v; want %v", got, err, want)
	}
}

func TestNewHostChecksListenersAndMarks(t *testing.T) {
	intercept := func(texts ...string) (cfg HostConfig) {
		for _, text := range texts {
			cfg.Intercept = append(cfg.Intercept, netip.MustParseAddrPort(text))
		}
		return cfg
	}
	local := hostAddrs("169.254.20.10")
	for _, cfg := range []HostConfig{
		intercept("192.0.2.1:253"), intercept("0.0.0.0:253"), intercept("127.0.0.1:0"), intercept("127.0.0.1:53"),
		intercept("127.0.0.1:953"), intercept("127.0.0.1:1024"), intercept("127.0.0.1:253", "127.0.0.2:253"),
		{LocalIPs: local, UpstreamMark: 0x4000}, {LocalIPs: local, ProbeMark: 0x80}, {LocalIPs: local, ProbeMark: DefaultUpstreamMark},
	} {
		if _, err := NewHost(cfg); err == nil {
			t.Errorf("NewHost accepted %+v", cfg)
		}
	}
	for _, cfg := range []HostConfig{intercept("127.0.0.1:253", "[::1]:253"), {LocalIPs: local, UpstreamMark: 0x3000, ProbeMark: 1}} {
		if _, err := NewHost(cfg); err != nil {
			t.Errorf("%+v: %v", cfg, err)
		}
	}
}

func TestRunNeedsAttach(t *testing.T) {
	h, err := NewHost(HostConfig{LocalIPs: hostAddrs("169.254.20.10")})
	if err != nil {
		t.Fatal(err)
	}
	if h.Run(t.Context()) == nil {
		t.Error("Run succeeded without Attach")
	}
}
