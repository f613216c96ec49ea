package listen

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// These cannot block. Telling the scheduler of them would wake its monitor thread,
// which costs a busy daemon several percent.

func writeToken(fd uintptr) bool {
	var token byte
	_, _, errno := unix.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&token)), 1)
	return errno == 0
}

func readToken(fd uintptr) {
	var token byte
	_, _, _ = unix.RawSyscall(unix.SYS_READ, fd, uintptr(unsafe.Pointer(&token)), 1) // it is there
}
