package beat

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestChoresThatBeganApartFallDueTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const short, long = 100 * time.Millisecond, 500 * time.Millisecond
		first := <-Next(short)
		time.Sleep(37 * time.Millisecond)
		if gap := (<-Next(short)).Sub(first); gap != short {
			t.Errorf("a chore that took 37 ms was next due after %v, want %v", gap, short)
		}
		time.Sleep(13 * time.Millisecond)
		began := time.Now()
		due := <-Next(long)
		if due.Sub(first)%short != 0 || due.Sub(began) > long {
			t.Errorf("the slower chore was due %v after the faster, having waited %v", due.Sub(first), due.Sub(began))
		}
		if gap := (<-Next(long)).Sub(due); gap != long {
			t.Errorf("a chore that took no time was next due after %v, want %v", gap, long)
		}
	})
}
