//go:build e2e && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"
)

// maxOtherWork is the share of the cores, in percent, above which a machine is not idle.
const maxOtherWork = 10

// otherWork watches the cores while nothing of ours runs, and returns how busy they
// were, in percent.
func (c cores) otherWork(tb testing.TB, length time.Duration) float64 {
	read := func() (idle, all int) {
		stat, err := os.ReadFile("/proc/stat")
		must(tb, err)
		return c.ticks(string(stat))
	}
	idleBefore, allBefore := read()
	time.Sleep(length)
	idle, all := read()
	return 100 * float64(all-allBefore-(idle-idleBefore)) / float64(max(all-allBefore, 1))
}

// ticks sums the cores' lines of /proc/stat.
func (c cores) ticks(stat string) (idle, all int) {
	for line := range strings.Lines(stat) {
		var cpu, user, nice, system, asleep, iowait, irq, softirq, steal int
		_, err := fmt.Sscanf(line, "cpu%d %d %d %d %d %d %d %d %d", &cpu, &user, &nice, &system, &asleep, &iowait, &irq, &softirq, &steal)
		if err == nil && !strings.HasPrefix(line, "cpu ") && slices.Contains(c, cpu) {
			idle += asleep + iowait
			all += user + nice + system + asleep + iowait + irq + softirq + steal
		}
	}
	return idle, all
}

// conditions names the machine and the programs.
func (c *comparison) conditions(tb testing.TB) string {
	kernel, err := os.ReadFile("/proc/sys/kernel/osrelease")
	must(tb, err)
	cpus, err := os.ReadFile("/proc/cpuinfo")
	must(tb, err)
	model := runtime.GOARCH
	if _, rest, found := strings.Cut(string(cpus), "model name\t: "); found {
		model, _, _ = strings.Cut(rest, "\n")
	}
	parts := []string{fmt.Sprintf("%d cores of %s", len(c.cores), model), "Linux " + firstVersion(string(kernel)), "Go " + firstVersion(runtime.Version())}
	for _, s := range c.servers {
		if s.version != nil {
			out, err := exec.Command(s.version[0], s.version[1:]...).Output()
			must(tb, err)
			parts = append(parts, s.name+" "+firstVersion(string(out)))
		}
	}
	return strings.Join(parts, ", ")
}

// firstVersion finds the first run of digits and dots.
func firstVersion(text string) string {
	text = strings.TrimLeftFunc(text, func(r rune) bool { return !unicode.IsDigit(r) })
	return strings.TrimSuffix(text, strings.TrimLeft(text, "0123456789."))
}
