//go:build e2e && linux

package nodeagent

import (
	"fmt"
	"testing"
)

func TestOurOwnPodsAreNoBackends(t *testing.T) {
	s := newScene(t, 3, "agent", ClusterConfig{NodeName: "n1", PodName: "keeldns-aaaaa"})
	pod := func(i int, name string) string {
		return fmt.Sprintf(`{"addresses": ["10.0.0.%[1]d"], "nodeName": "n%[1]d", "targetRef": {"name": %q, "uid": "%[1]d"}}`, i, name)
	}
	s.setEndpoints(pod(1, "keeldns-aaaaa"), pod(2, "keeldns-bbbbb"), pod(3, "keeldns-coredns-ccccc"))
	s.follow("dns")
	if got := s.take("one backend"); len(s.list) != 1 || nodeOf(s.list[0]) != "n3" {
		t.Errorf("got %s, want only n3", got)
	}
}
