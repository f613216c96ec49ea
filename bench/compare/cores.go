//go:build e2e && linux

package main

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// cores lists the CPUs that may be used. The last is the load's, and the servers
// take theirs from the front, so they share it only when there are too few.
type cores []int

func usableCores(tb testing.TB) (usable cores) {
	var set unix.CPUSet
	must(tb, unix.SchedGetaffinity(0, &set))
	for cpu := 0; len(usable) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			usable = append(usable, cpu)
		}
	}
	return usable
}

// first lists up to n cores, as taskset takes them.
func (c cores) first(n int) string {
	var list []string
	for _, cpu := range c[:min(n, len(c))] {
		list = append(list, strconv.Itoa(cpu))
	}
	return strings.Join(list, ",")
}

// pinSelf moves this process, which is the load and the upstream, to the load's core.
func (c cores) pinSelf(tb testing.TB) {
	// The kernel shares the core between the generator and the upstream. With one
	// processor Go would, and far more coarsely.
	runtime.GOMAXPROCS(4)
	var set unix.CPUSet
	set.Set(c[len(c)-1])
	for range 2 { // for a thread that began during the first pass
		threads, err := os.ReadDir("/proc/self/task")
		must(tb, err)
		for _, thread := range threads {
			id, err := strconv.Atoi(thread.Name())
			must(tb, err)
			must(tb, unix.SchedSetaffinity(id, &set))
		}
	}
}

// cpuTime is what all of a process's threads have used, in the kernel and out of it.
func cpuTime(tb testing.TB, pid int) time.Duration {
	const schedClock = 2 // see clock_getcpuclockid(3)
	var used unix.Timespec
	must(tb, unix.ClockGettime(int32(^pid<<3|schedClock), &used))
	return time.Duration(used.Nano())
}

// ownCPUTime includes the programs that have been waited for, such as dnsperf.
func ownCPUTime(tb testing.TB) time.Duration {
	var children unix.Rusage
	must(tb, unix.Getrusage(unix.RUSAGE_CHILDREN, &children))
	return cpuTime(tb, os.Getpid()) + time.Duration(children.Utime.Nano()+children.Stime.Nano())
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
