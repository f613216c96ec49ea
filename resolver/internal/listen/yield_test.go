package listen

import (
	"os"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

// With one processor and no yield, the poller would get its turn only every 10 ms.
func TestYieldLetsAReadySocketBeRead(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	in, out, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()
	var read atomic.Int32
	go func() {
		defer in.Close()
		for buf := make([]byte, 1); ; read.Add(1) {
			if _, err := in.Read(buf); err != nil {
				return
			}
		}
	}()
	const trials = 200
	var prompt int
	for sent := int32(1); sent <= trials; sent++ {
		if _, err := out.WriteString("x"); err != nil {
			t.Fatal(err)
		}
		udpYielder().yield()
		udpYielder().yield()
		if read.Load() == sent {
			prompt++
		}
		for read.Load() < sent {
			time.Sleep(time.Millisecond)
		}
	}
	if prompt < trials/2 { // a reader may be preempted, but not most of the time
		t.Errorf("only %d of %d were read within two turns", prompt, trials)
	}
}

func TestOnlyABusyConnectionYields(t *testing.T) {
	for gap, want := range map[time.Duration]int{10 * time.Microsecond: 10, 50 * time.Millisecond: 0} {
		var streak tcpStreak
		var yields int
		for i := range 10 * tcpTurn {
			if streak.add(int64(i) * int64(gap)) {
				yields++
			}
		}
		if yields != want {
			t.Errorf("queries %v apart yielded %d times, want %d", gap, yields, want)
		}
	}
}

func TestTurnLastsFromItsFirstFullBatch(t *testing.T) {
	var turn turn
	for _, start := range []time.Duration{time.Second, time.Minute} {
		if turn.over(start) || turn.over(start+turnTime/2) || !turn.over(start+turnTime) {
			t.Errorf("the turn from %v did not last %v", start, turnTime)
		}
		turn.end()
	}
}
