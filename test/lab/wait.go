//go:build linux

package lab

import (
	"testing"
	"time"
)

// Patience bounds every wait. It is far longer than anything should take, so
// that a busy machine makes a test slow and not wrong.
const Patience = 2 * time.Minute

// Eventually polls until condition returns nil. When [Patience] runs out, the
// test ends with the condition's last error.
func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for err := condition(); err != nil; err = condition() {
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", Patience, err)
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
