package regexpsize

import (
	"regexp"
	"runtime"
	"strings"
	"testing"
)

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestEstimateIsAboveWhatTheHeapHoldsAndNotFar(t *testing.T) {
	for _, pattern := range []string{
		`a`,
		`(.*)\.example\.com\.$`,
		`^(.*)\.example\.com\.$`,
		`^ip-(?P<a>[0-9]*)-(?P<b>[0-9]*)-(?P<c>[0-9]*)-(?P<d>[0-9]*)[.]example[.]$`,
		`(?i)^([a-z0-9-]{1,63})\.(dev|test|prod)\.corp\.$`,
		`[a-z]{1000}`,
		`^[a-z]{900}$`,
		`^[a-z]{1,450}$`,
		`^([a-z]{1,30}\.){1,30}x$`,
		`(a|bc|def){1,500}`,
		`^\pL{400}$`,
		`^(\pL{1,100})\.$`,
		strings.Repeat(`\pL`, 50),
		strings.Repeat(`[a-z]{1,999}`, 10),
		strings.Repeat(`(a)`, 300),
		strings.Repeat(`[ab]x`, 300),
		"^" + strings.Repeat(`abcdefghi`, 100) + "$",
	} {
		estimate := Of(pattern).Compiled
		compiled := make([]*regexp.Regexp, max(2<<20/estimate, 1))
		before := heap()
		for i := range compiled {
			compiled[i] = regexp.MustCompile(pattern)
		}
		held := (heap() - before) / int64(len(compiled))
		runtime.KeepAlive(compiled)
		most := 2 * held
		if strings.Contains(pattern, "^") { // only compiling tells whether it gets a second program
			most = 5 * held
		}
		if estimate < held || estimate > most {
			t.Errorf("%.40s: the estimate is %d bytes, and the heap holds %d", pattern, estimate, held)
		}
	}
}

func TestMatchingAllocatesNoMoreThanEstimated(t *testing.T) {
	name := strings.Repeat("a", 250)
	for _, pattern := range []string{`(a*)*b`, strings.Repeat(`(a?)`, 300), strings.Repeat(`a{0,999}`, 10)} {
		re := regexp.MustCompile(pattern)
		heap()
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		re.FindStringSubmatch(name)
		runtime.ReadMemStats(&after)
		if used := int64(after.TotalAlloc - before.TotalAlloc); used > Of(pattern).Matching {
			t.Errorf("%.40s: the estimate is %d bytes, and a match took %d", pattern, Of(pattern).Matching, used)
		}
	}
}
