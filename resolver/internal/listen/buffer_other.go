//go:build !linux

package listen

// LimitQueue does nothing: only on Linux is the queue made larger than the system's default.
func (l *Listener) LimitQueue(int64) {}
