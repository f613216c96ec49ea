package backends

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// drainTaints are the taints that mean a node is about to stop, or has.
//
// node.kubernetes.io/unschedulable is left out: it only mirrors a cordon, and
// outlasts it for as long as the controller takes.
var drainTaints = []string{
	"ToBeDeletedByClusterAutoscaler",
	"karpenter.sh/disrupted",
	"karpenter.sh/disruption",
	"aws-node-termination-handler/spot-itn",
	"aws-node-termination-handler/scheduled-maintenance",
	"aws-node-termination-handler/asg-lifecycle-termination",
	"cloud.google.com/impending-node-termination",
	"remediator.kubernetes.azure.com/unschedulable",
	"node.cloudprovider.kubernetes.io/shutdown",
	corev1.TaintNodeNotReady,
	corev1.TaintNodeUnreachable,
	corev1.TaintNodeOutOfService,
}

const (
	// OpenShift leaves this annotation in place after a drain, with a value
	// that starts "uncordon-".
	desiredDrain = "machineconfiguration.openshift.io/desiredDrain"
	// OpenShift sets this condition on a spot instance that is being reclaimed.
	nodeTerminating corev1.NodeConditionType = "Terminating"
)

// Warning says why the backends on the named Node are about to go away, or
// returns "" if nothing suggests so. A nil node is one that does not exist.
//
// The operator's own taint keys count with whatever effect they have. The
// built-in ones do not count as PreferNoSchedule, which only ever means "perhaps".
func Warning(name string, node *corev1.Node, ownTaints []string) string {
	if node == nil {
		return name + " no longer exists"
	}
	if node.DeletionTimestamp != nil {
		return name + " is being deleted"
	}
	switch condition(node, corev1.NodeReady) {
	case corev1.ConditionFalse:
		return name + " is not ready"
	case corev1.ConditionUnknown:
		return name + " has stopped reporting its status"
	}
	if condition(node, nodeTerminating) == corev1.ConditionTrue {
		return name + " has condition Terminating"
	}
	var keys []string
	for _, t := range node.Spec.Taints {
		if slices.Contains(ownTaints, t.Key) ||
			t.Effect != corev1.TaintEffectPreferNoSchedule && slices.Contains(drainTaints, t.Key) {
			keys = append(keys, t.Key)
		}
	}
	switch {
	case len(keys) > 0:
		// The same text however the taints are ordered.
		return name + " has taint " + slices.Min(keys)
	case strings.HasPrefix(node.Annotations[desiredDrain], "drain-"):
		return name + " is being drained by the machine-config operator"
	case node.Spec.Unschedulable:
		return name + " is cordoned"
	}
	return ""
}

func condition(node *corev1.Node, kind corev1.NodeConditionType) corev1.ConditionStatus {
	for _, c := range node.Status.Conditions {
		if c.Type == kind {
			return c.Status
		}
	}
	return ""
}
