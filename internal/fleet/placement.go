package fleet

import (
	"slices"
	"strconv"
	"strings"
)

type taint struct{ Key, Value, Effect string }

type toleration struct{ Key, Operator, Value, Effect string }

type term struct{ MatchExpressions, MatchFields []requirement }

type requirement struct {
	Key, Operator string
	Values        []string
}

// selects reports whether the DaemonSet controller would start a pod of this template on n.
func (s podSpec) selects(n node) bool {
	for key, want := range s.NodeSelector {
		if value, ok := n.Labels[key]; !ok || value != want {
			return false
		}
	}
	terms := s.Affinity.NodeAffinity.Required.NodeSelectorTerms
	if len(terms) > 0 && !slices.ContainsFunc(terms, func(t term) bool { return t.matches(n) }) {
		return false
	}
	return !slices.ContainsFunc(n.Spec.Taints, func(t taint) bool { return !s.tolerates(t) })
}

func (t term) matches(n node) bool {
	return len(t.MatchExpressions)+len(t.MatchFields) > 0 &&
		!slices.ContainsFunc(t.MatchExpressions, func(r requirement) bool { return !r.matches(n.Labels) }) &&
		!slices.ContainsFunc(t.MatchFields, func(r requirement) bool { return !r.matches(map[string]string{"metadata.name": n.Name}) })
}

func (r requirement) matches(labels map[string]string) bool {
	value, exists := labels[r.Key]
	switch r.Operator {
	case "In", "NotIn":
		return (exists && slices.Contains(r.Values, value)) == (r.Operator == "In")
	case "Exists", "DoesNotExist":
		return exists == (r.Operator == "Exists")
	}
	have, notNumber := strconv.Atoi(value)
	bound, err := strconv.Atoi(strings.Join(r.Values, " "))
	return notNumber == nil && err == nil && (r.Operator == "Gt" && have > bound || r.Operator == "Lt" && have < bound)
}

func (s podSpec) tolerates(t taint) bool {
	// The controller adds tolerations for these to every pod that it makes.
	switch t.Key + ":" + t.Effect {
	case "node.kubernetes.io/not-ready:NoExecute", "node.kubernetes.io/unreachable:NoExecute", "node.kubernetes.io/unschedulable:NoSchedule",
		"node.kubernetes.io/disk-pressure:NoSchedule", "node.kubernetes.io/memory-pressure:NoSchedule", "node.kubernetes.io/pid-pressure:NoSchedule":
		return true
	case "node.kubernetes.io/network-unavailable:NoSchedule":
		if s.HostNetwork {
			return true
		}
	}
	return t.Effect == "PreferNoSchedule" || slices.ContainsFunc(s.Tolerations, func(o toleration) bool {
		return (o.Effect == "" || o.Effect == t.Effect) && (o.Key == "" || o.Key == t.Key) && (o.Operator == "Exists" || o.Value == t.Value)
	})
}
