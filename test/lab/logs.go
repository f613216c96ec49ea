//go:build linux

package lab

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// queryPrefix starts the line that coredns.yaml has CoreDNS log for each query.
const queryPrefix = "[INFO] query "

// Line is a line of a container's output, and when the runtime received it.
type Line struct {
	Time time.Time
	Text string
}

func (h Host) logDir() string { return filepath.Join(stateDir, string(h), "log") }

// Log returns what one of the host's daemons has written, in all its runs.
func (h Host) Log(t testing.TB, daemon string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(h.logDir(), daemon+".log"))
	Must(t, err)
	return string(content)
}

// Log returns what the pod's container has written so far.
func (p Pod) Log(t testing.TB) []Line {
	t.Helper()
	content, err := os.ReadFile(p.logFile)
	Must(t, err)
	var lines []Line
	for record := range strings.Lines(string(content)) {
		record, complete := strings.CutSuffix(record, "\n")
		fields := strings.SplitN(record, " ", 4) // time, stream, flags, text
		if !complete || len(fields) != 4 {
			continue
		}
		at, err := time.Parse(time.RFC3339Nano, fields[0])
		Must(t, err)
		lines = append(lines, Line{at, fields[3]})
	}
	return lines
}

// Queries returns the names that a CoreDNS pod has been asked for, and when it last was.
func (p Pod) Queries(t testing.TB) map[string]time.Time {
	t.Helper()
	asked := map[string]time.Time{}
	for _, line := range p.Log(t) {
		if name, ok := strings.CutPrefix(line.Text, queryPrefix); ok {
			asked[name] = line.Time
		}
	}
	return asked
}

// LogOnFailure prints, if the test fails, the end of each log that was written
// while it ran: every host's daemons and containers.
func LogOnFailure(t testing.TB) {
	start := time.Now()
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("log of each host and pod:" + LogsSince(start))
		}
	})
}

// LogsSince returns the end of each log that has been written to since start.
func LogsSince(start time.Time) string {
	daemons, _ := filepath.Glob(stateDir + "/*/log/*.log") // the only error is a bad pattern
	containers, _ := filepath.Glob(stateDir + "/*/log/pods/*/*/*.log")
	return tails(daemons, start, 8) + tails(containers, start, 40)
}

func tails(paths []string, start time.Time, count int) string {
	var out strings.Builder
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil || info.ModTime().Before(start) {
			continue
		}
		content, err := os.ReadFile(path)
		if err != nil {
			content = []byte(err.Error())
		}
		lines := slices.DeleteFunc(slices.Collect(strings.Lines(string(content))),
			func(line string) bool { return strings.Contains(line, queryPrefix) })
		out.WriteString("\n==> " + strings.TrimPrefix(path, stateDir+"/") + "\n")
		out.WriteString(strings.Join(lines[max(0, len(lines)-count):], ""))
	}
	return out.String()
}
