package nodeagent

import (
	"net/netip"

	"github.com/keeldns/keeldns/nodeagent/internal/failopen"
)

// HostState is what a [Host] last found on the node. It is zero before [Host.Attach].
type HostState struct {
	// Serving means that the kernel gives the daemon the queries for every local IP,
	// and Intercepting that it gives it the host's.
	Serving, Intercepting bool
	// Aside says why queries are deliberately left to cluster DNS: "bypass",
	// "configured" or "firewall".
	Aside []HostCondition
	// Degraded lists the parts of failing open that do not work, such as "no_fallback".
	Degraded []HostCondition
	// Superseded means that a newer instance looks after the rules.
	Superseded bool
	// Fallback are the servers in the rules.
	Fallback []netip.AddrPort
	// RuleErrors and AddressErrors count failed attempts to keep each on the node.
	RuleErrors, AddressErrors uint64
}

// HostCondition is something that an operator should know of.
type HostCondition struct {
	// Reason is a stable code, and the label of a metric.
	Reason string
	// Message says what it means, and any remedy.
	Message string
}

// State never waits for the kernel. While [Host.Run] runs it is at most 300 ms old.
func (h *Host) State() HostState {
	s := h.report.State()
	return HostState{
		Serving: s.LocalLease, Intercepting: s.HostLease, Aside: hostConditions(s.Aside), Degraded: hostConditions(s.Degraded),
		Superseded: s.Superseded, Fallback: s.Fallback, RuleErrors: s.RuleErrors, AddressErrors: s.AddressErrors,
	}
}

func hostConditions(conditions []failopen.Condition) (converted []HostCondition) {
	for _, c := range conditions {
		converted = append(converted, HostCondition(c))
	}
	return converted
}
