package main

import (
	"os"
	"runtime/debug"

	"github.com/keeldns/keeldns/resolver"
)

// The soft limit makes the garbage collector work harder under a flood, instead of
// letting the heap double. The base covers four zones at the default sizes.
const (
	baseMemory       = 40 << 20
	baseEntries      = 84000
	entryMemory      = 512
	baseConcurrent   = 1000
	concurrentMemory = 16 << 10
)

// limitMemory sets the runtime's soft limit, unless the operator has.
func limitMemory(config resolver.Config) {
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(memoryFor(config))
	}
}

func memoryFor(config resolver.Config) int64 {
	var entries, extraConcurrent int64
	for _, block := range config.Blocks {
		if c := block.Cache; c != nil {
			entries += int64(c.Success.Capacity) + int64(c.Denial.Capacity)
		}
		for _, f := range block.Forwards {
			extraConcurrent += int64(max(f.MaxConcurrent-baseConcurrent, 0))
		}
	}
	return baseMemory + max(entries-baseEntries, 0)*entryMemory + extraConcurrent*concurrentMemory
}
