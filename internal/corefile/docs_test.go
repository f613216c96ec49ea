package corefile

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/keeldns/keeldns/internal/resolvconf"
)

func reference(t *testing.T) string {
	t.Helper()
	page, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(page)
}

// TestExamplesInTheReference loads each fenced block according to its tag. A
// "messages" block is what the Corefile before it gives.
func TestExamplesInTheReference(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```(.*?)\n(.*?)```").FindAllStringSubmatch(reference(t), -1)
	if len(blocks) == 0 {
		t.Fatal("no examples")
	}
	for i, block := range blocks {
		switch tag, text := block[1], block[2]; tag {
		case "corefile":
			var got, want string
			if config, err := parse("Corefile", []byte(text), testHost); err != nil {
				got = err.Error()
			} else {
				got = strings.Join(config.Notes, "\n")
			}
			if i+1 < len(blocks) && blocks[i+1][1] == "messages" {
				want = strings.TrimSpace(blocks[i+1][2])
			}
			if got != want {
				t.Errorf("%s\ngives %q, want %q", text, got, want)
			}
		case "resolvconf":
			if f := resolvconf.Parse("resolv.conf", []byte(text)); len(f.Servers) == 0 || f.Warnings != nil {
				t.Errorf("%s\ngives %+v", text, f)
			}
		case "syntax", "messages":
		default:
			t.Errorf("an example has the unknown tag %q", tag)
		}
	}
}

func TestTheReferenceIsComplete(t *testing.T) {
	page := reference(t)
	for _, name := range supported(directives) {
		if !strings.Contains(page, "\n### "+name+"\n") {
			t.Errorf("%s has no section", name)
		}
	}
	for _, names := range [][]string{supported(bindForms), supported(cacheForms), supported(forwardForms)} {
		for _, name := range names {
			if !strings.Contains(page, "`"+name) {
				t.Errorf("%s is not described", name)
			}
		}
	}
}
