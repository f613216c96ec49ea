//go:build e2e && linux

package quirks

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// buildStubs returns a program for each real stub resolver. They are linked statically, so
// that a root with only a resolv.conf in it is enough.
func buildStubs(t *testing.T) (programs []string) {
	t.Helper()
	dir := t.TempDir()
	for _, build := range []struct{ name, command string }{
		{"glibc", "gcc -static -o $0 testdata/lookup.c"},
		{"musl", "musl-gcc -static -o $0 testdata/lookup.c"},
		{"Go", "CGO_ENABLED=0 go build -o $0 testdata/lookup.go"},
	} {
		program := filepath.Join(dir, build.name)
		if out, err := exec.Command("sh", "-c", build.command, program).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v (.ci/install-tools installs the compilers)\n%s", build.command, err, out)
		}
		programs = append(programs, program)
	}
	return programs
}

// startStubs makes a client of each program, with a process for each nameserver.
func startStubs(programs []string, nameservers []nameserver) []client {
	var stubs []client
	for _, program := range programs {
		processes := make(map[netip.Addr]stub)
		for _, at := range nameservers {
			processes[at.ip] = startStub(program, at)
		}
		resolve := func(ctx context.Context, at nameserver, names []string) map[string]result {
			return processes[at.ip].resolve(ctx, at.zone, names)
		}
		stubs = append(stubs, client{name: filepath.Base(program), kinds: hostKinds, resolve: resolve})
	}
	return stubs
}

// stub is a running program like testdata/lookup.c.
type stub struct {
	names io.Writer
	lines chan string
}

func startStub(program string, at nameserver) stub {
	l := at.lab
	l.Helper()
	root, err := os.MkdirTemp(l.Root, "stub")
	l.Must(err)
	l.Must(os.Link(program, filepath.Join(root, "lookup")))
	conf := fmt.Sprintf("nameserver %v\nsearch svc.%s %[2]s\noptions timeout:%.0f attempts:2\n", at.ip, at.zone.origin, at.timeout.Seconds())
	l.Write(filepath.Base(root)+"/etc/resolv.conf", conf)

	cmd := exec.Command("/lookup")
	cmd.Env = []string{"GOMAXPROCS=1"}
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: root}
	names, err := cmd.StdinPipe()
	l.Must(err)
	out, err := cmd.StdoutPipe()
	l.Must(err)
	l.Node.Start(cmd)
	s := stub{names, make(chan string, 2*len(hostKinds))}
	go func() {
		for lines := bufio.NewScanner(out); lines.Scan(); {
			s.lines <- lines.Text()
		}
	}()
	return s
}

func (s stub) resolve(ctx context.Context, z zone, names []string) map[string]result {
	nameOf := make(map[string]string)
	for _, name := range names {
		asked := name
		if kindOf(name) == ipv4Only { // found only by the second search domain
			asked = strings.TrimSuffix(name, "."+z.origin)
		}
		nameOf[asked] = name
		fmt.Fprintln(s.names, asked)
	}
	results := make(map[string]result)
	for range names {
		select {
		case line := <-s.lines:
			words := strings.Fields(line)
			results[nameOf[words[0]]] = parseResult(words[1:])
		case <-ctx.Done():
			return results
		}
	}
	return results
}

func parseResult(words []string) result {
	switch words[0] {
	case "failed":
		return result{}
	case "denied":
		return result{denied: true}
	}
	return result{found: words}
}
