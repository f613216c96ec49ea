package resolver

import (
	"errors"
	"math"
	"testing"

	"github.com/keeldns/keeldns/resolver/internal/listen"
)

func TestDescriptorSharesNeverAddUpToMoreThanThereIs(t *testing.T) {
	for total := 1; total < 5000; total += 7 {
		for _, addresses := range []int{1, 4, 60} {
			for _, upstreams := range []int{0, 3, 400} {
				s, err := divideDescriptors(total, addresses, upstreams, true)
				if short, ok := errors.AsType[*DescriptorsError](err); ok {
					if _, err := divideDescriptors(short.Need, addresses, upstreams, true); err != nil || short.Need <= total {
						t.Fatalf("%v, and with that many: %v", short, err)
					}
					continue
				}
				sum := addresses*listenerDescriptors + s.clientConns + s.isolated + 2*s.relayed + s.upstreamFixed + s.upstream
				if sum > total || min(s.clientConns, s.isolated, s.relayed) < 4 || s.upstream < minSharedDescriptors/4 {
					t.Fatalf("%d for %d addresses and %d upstreams: %+v", total, addresses, upstreams, s)
				}
			}
		}
	}
}

func TestAmpleDescriptorsLowerNoBound(t *testing.T) {
	for _, total := range []int{4096, math.MaxInt32} {
		s, err := divideDescriptors(total, 4, 10, true)
		if err != nil || s.clientConns != maxTCPConns || s.isolated != listen.MaxIsolated || s.relayed != maxRelayed {
			t.Errorf("%d gave %+v and %v", total, s, err)
		}
	}
}

func TestMemoryOnlyLowersTheShares(t *testing.T) {
	shares := descriptorShares{clientConns: 300, upstream: 450}
	for connections, want := range map[int]descriptorShares{
		0:    shares,
		400:  {clientConns: 200, upstream: 200},
		2000: shares,
	} {
		if got := shares.within(connections); got != want {
			t.Errorf("with %d connections got %+v, want %+v", connections, got, want)
		}
	}
}
