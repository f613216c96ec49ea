package main

import (
	"runtime"

	"github.com/keeldns/keeldns/internal/corefile"
	"github.com/keeldns/keeldns/resolver"
)

// process is the runtime's settings, which all in a process share. Only main makes
// one, so a daemon that runs inside a test has none, and changes none.
type process struct {
	// heapRate is the runtime's own, for when profiles are first asked for.
	heapRate int
}

// ownProcess stops the sampling of the heap, whose tables every node would pay for.
func ownProcess() *process {
	p := &process{heapRate: runtime.MemProfileRate}
	runtime.MemProfileRate = 0
	return p
}

func (p *process) apply(config *corefile.Config, served resolver.Config) {
	if p == nil {
		return
	}
	limitMemory(served)
	runtime.SetBlockProfileRate(config.BlockProfileRate)
	// Handlers read this rate, so it is written only before the first port opens.
	if len(config.Pprof) > 0 && p.heapRate != 0 {
		runtime.MemProfileRate, p.heapRate = p.heapRate, 0
	}
}
