//go:build e2e && linux

package differential

import (
	"strings"
	"testing"
)

func TestEveryPluginIsServedOrRefusedByName(t *testing.T) {
	t.Parallel()
	s := newServer(t, keelDNS)
	list := s.Spawn(s.Command("coredns", "-plugins"))
	list.Wait()
	plugins := strings.Fields(list.Log())
	if len(plugins) < 50 {
		t.Fatalf("CoreDNS has the plugins %q", plugins)
	}
	s.launch(block(plugins...))
	s.MustFail(`the CoreDNS directive "kubernetes" is not supported`)
	if strings.Contains(s.Log(), "unknown directive") {
		t.Error("keeldns does not know a directive of CoreDNS")
	}
}
