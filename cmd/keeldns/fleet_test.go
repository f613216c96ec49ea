package main

import (
	"bytes"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFleetCommandLine(t *testing.T) {
	empty := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"items": []}`) }))
	defer empty.Close()
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, `
current-context: empty
contexts: [{name: empty, context: {cluster: empty}}, {name: "arn:cluster/broken", context: {cluster: none}}]
clusters: [{name: empty, cluster: {server: %q}}]`, empty.URL), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]struct {
		code int
		text string
	}{
		"":                        {1, "empty: keeldns is not installed"},
		"-h":                      {0, "Examples:"},
		"-context arn*en -o json": {3, `{"cluster":{"context":"arn:cluster/broken"`},
		"-context *":              {1, "arn:cluster/broken: "},
		"-context emptyy":         {2, "did you mean empty?"},
		"-context=":               {2, "names no context"},
		"-daemonset keeldns":      {2, "NAMESPACE/NAME"},
		"-parallel 0":             {2, "at least 1"},
		"-timeout 0s":             {2, "more than 0"},
		"-port 65536":             {2, "1 to 65535"},
		"-kubeconfig absent":      {3, "absent"},
	} {
		var out bytes.Buffer
		code := run(append([]string{"fleet", "-kubeconfig", kubeconfig}, strings.Fields(args)...), &out, &out)
		if code != want.code || !strings.Contains(out.String(), want.text) {
			t.Errorf("fleet %s: got %d and %q, want %+v", args, code, &out, want)
		}
	}
}
