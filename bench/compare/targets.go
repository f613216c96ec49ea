//go:build e2e && linux

package main

import (
	"fmt"
	"math"
	"slices"
)

// rateTargets are the least multiples of another server's throughput.
var rateTargets = []struct {
	workloads []*workload
	other     *server
	least     float64
}{
	{[]*workload{hits, nxdomain, edns}, echo, 0.85},
	{[]*workload{hits, nxdomain, edns}, unbound, 1.25},
	{[]*workload{hits, nxdomain, edns}, coreDNS, 4.5},
	{[]*workload{misses}, coreDNS, 2.5},
	{[]*workload{misses}, dnsdist, 1},
}

const (
	// maxManyNamesCost is how much dearer a hit among 100,000 names may be.
	maxManyNamesCost = 1.2
	maxIdleCPU       = 0.5 // % of a core
	maxIdleRSS       = 25  // MiB
	maxPeakRSS       = 40  // MiB
)

// targetRows judges keeldns by each target for which both sides were run.
func (c *comparison) targetRows() (rows [][]string) {
	for _, cell := range c.cells {
		if cell.turns[keeldns] != nil {
			rows = append(rows, c.judge(cell)...)
		}
	}
	return rows
}

func (c *comparison) judge(cell *cell) (rows [][]string) {
	add := func(what string, measured float64, sign string, target float64, unit string) {
		result := "**missed**"
		if sign == "≥" && measured >= target || sign == "≤" && measured <= target {
			result = "met"
		}
		rows = append(rows, []string{cell.title() + ": " + what, fmt.Sprintf("%.2f%s", measured, unit), fmt.Sprintf("%s %g%s", sign, target, unit), result})
	}
	w := cell.workload
	for _, t := range rateTargets {
		if slices.Contains(t.workloads, w) && cell.turns[t.other] != nil {
			add("throughput against "+t.other.name, cell.ratio(thousandsASecond, t.other), "≥", t.least, "x")
		}
	}
	switch w {
	case hits, misses:
		add("peak RSS", figure(peakRSS).over(cell.turns[keeldns]).most, "≤", maxPeakRSS, " MiB")
	case manyNames:
		if few := c.find(hits, cell.from); few != nil {
			add("CPU per answer against 1,000 names", cell.median(cpuPerAnswer, keeldns)/few.median(cpuPerAnswer, keeldns), "≤", maxManyNamesCost, "x")
		}
	case slow, fast:
		for i, f := range []figure{p50, p99} {
			if best := cell.lowestPeer(f); best != nil {
				add([]string{"p50", "p99"}[i]+" against the best peer, "+best.name, cell.ratio(f, best), "≤", 1, "x")
			}
		}
	case idle:
		add("share of a core", cell.median(serverBusy, keeldns), "≤", maxIdleCPU, "%")
		add("RSS", cell.median(rss, keeldns), "≤", maxIdleRSS, " MiB")
	}
	return rows
}

func (c *comparison) find(w *workload, from place) *cell {
	for _, cell := range c.cells {
		if cell.workload == w && cell.from == from {
			return cell
		}
	}
	return nil
}

func (c *cell) median(f figure, s *server) float64 { return f.over(c.turns[s]).median }

func (c *cell) ratio(f figure, other *server) float64 {
	return c.median(f, keeldns) / c.median(f, other)
}

func (c *cell) lowestPeer(f figure) (best *server) {
	lowest := math.Inf(1)
	for _, s := range peers {
		if c.turns[s] != nil && c.median(f, s) < lowest {
			best, lowest = s, c.median(f, s)
		}
	}
	return best
}
