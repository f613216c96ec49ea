package admin

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func serve(t *testing.T, dir, name string) net.Listener {
	t.Helper()
	l, err := Listen(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { l.Close() })
	go http.Serve(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with Close
		http.Error(w, name, map[string]int{"/good": http.StatusOK, "/bad": http.StatusServiceUnavailable}[r.URL.Path])
	}))
	return l
}

func TestCommandsReachTheNewestDaemonThatRuns(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	want := func(name string) {
		t.Helper()
		if got, err := Get(t.Context(), dir, "/good"); strings.TrimSpace(got) != name {
			t.Errorf("got %q and %v, want %q", got, err, name)
		}
	}
	first := serve(t, dir, "first")
	second := serve(t, dir, "second")
	want("second")
	if _, err := Get(t.Context(), dir, "/bad"); err == nil || err.Error() != "second" {
		t.Errorf("a refusal came back as %v", err)
	}

	second.(*listener).Listener.Close() // as when it is killed: the file stays
	want("first")
	third := serve(t, dir, "third")
	paths := sockets(dir)
	if len(paths) != 2 {
		t.Fatalf("the sockets are %v", paths)
	}
	if info, err := os.Stat(paths[0]); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v, %v", info, err)
	}

	third.Close()
	first.Close()
	want("")
	if _, err := os.Stat(dir); !os.IsNotExist(err) {
		t.Errorf("the directory is left behind: %v", err)
	}
}
