package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Nearly all of the binary ends up resident, on every node. Each of these adds MiB
// to it: the template packages by keeping the linker from dropping unused methods.
func TestTheBinaryLinksNothingHeavy(t *testing.T) {
	out, err := exec.Command("go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, path := range strings.Fields(string(out)) {
		if path == "text/template" || path == "html/template" || strings.HasPrefix(path, "k8s.io/api/") {
			t.Errorf("keeldns links %s; \"go mod why\" shows through what", path)
		}
	}
}
