package cache

import (
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
)

const sharedBytes = 512 << 10

func shared(caches int) (*Budget, []*Cache) {
	p := policy(10000)
	p.MaxSlots = int(sharedBytes / 4 / BytesPerSlot / int64(caches))
	var all []*Cache
	for range caches {
		all = append(all, New(p))
	}
	b := new(Budget)
	b.Share(all)
	b.SetLimit(sharedBytes, 0)
	return b, all
}

func textOf(t *testing.T, size int) answerFor {
	chunks := strings.Repeat(` "`+strings.Repeat("x", 99)+`"`, size/100)
	return answer(t, dns.RcodeSuccess, "@ 30 IN TXT \"\""+chunks)
}

func TestFloodedCachesLeaveAnothersWorkingSetAlone(t *testing.T) {
	for _, c := range []struct {
		name string
		// The flood asks for each name once, and then has this many hits on it.
		hits int
		// held is how many names the quiet cache has, and used whether they are asked for again.
		held int
		used bool
	}{
		{"names in use, far beyond an equal share, against names asked once", 0, 750, true},
		{"names in use, within an equal share, against names asked often", 3, 125, true},
		{"names asked once, within an equal share", 0, 125, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			budget, caches := shared(8)
			quiet := caches[0]
			small := address(t)
			for i := range c.held {
				quiet.add(name(i), small)
				if c.used {
					quiet.has(name(i))
				}
			}
			large := textOf(t, 1000)
			for i := range 1000 {
				flooded := caches[1+i%7]
				flooded.add(name(i), large)
				for range c.hits {
					flooded.has(name(i))
				}
			}
			if held := quiet.Usage(Success).Entries; held != c.held {
				t.Errorf("the quiet cache has %d of its %d names", held, c.held)
			}
			if used := budget.Used(); used > sharedBytes || used < sharedBytes*9/10 {
				t.Errorf("the caches take %d bytes of %d", used, sharedBytes)
			}
		})
	}
}

func TestNewZoneGetsItsShareOfAFullBudget(t *testing.T) {
	_, caches := shared(2)
	large := textOf(t, 1000)
	for _, c := range caches {
		for i := range 600 {
			c.add(name(i), large)
			c.has(name(i))
		}
	}
	first := caches[0].Usage(Success).Bytes
	second := caches[1].Usage(Success).Bytes
	if second < first*2/3 {
		t.Errorf("the cache that came first has %d bytes, and the other %d", first, second)
	}
}

func TestBudgetFollowsItsLimitAndItsCaches(t *testing.T) {
	budget, caches := shared(4)
	empty := budget.Used()
	large := textOf(t, 1000)
	var writers sync.WaitGroup
	for _, c := range caches {
		writers.Go(func() {
			for i := range 150 {
				c.add(name(i), large)
			}
		})
	}
	budget.Share(caches)
	budget.SetLimit(sharedBytes/2, 0)
	writers.Wait()
	if used := budget.Used(); used > sharedBytes/2 {
		t.Errorf("%d bytes are used of %d", used, sharedBytes/2)
	}

	budget.Share(caches[:1])
	caches[1].add(name(-1), large)
	caches[0].Flush(nil)
	if used := budget.Used(); used != empty/4 {
		t.Errorf("one empty cache counts as %d bytes, and four did as %d", used, empty)
	}
}

func TestBudgetCountsWhatTheHeapHolds(t *testing.T) {
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	for _, size := range []int{0, 200, 300, 1000, 3400, 9000} {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			text := textOf(t, size)
			before := heap()
			budget, caches := shared(4)
			for i := range sharedBytes / (size + 100) {
				caches[i%4].add(name(i), text)
			}
			// The allocator rounds each size up.
			if held := heap() - before; held > budget.Used()*5/4 {
				t.Errorf("the heap holds %d bytes, and the budget counts %d", held, budget.Used())
			}
			runtime.KeepAlive(caches)
		})
	}
}
