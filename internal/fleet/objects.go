package fleet

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/keeldns/keeldns/internal/kubeapi"
)

// These are the parts of Kubernetes objects that a survey reads.

const (
	revisionLabel = "controller-revision-hash"
	defaultPort   = 9253
)

type node struct {
	kubeapi.Resource
	Spec   struct{ Taints []taint }
	Status struct{ Conditions kubeapi.Conditions }
}

type daemonSet struct {
	kubeapi.Resource
	Spec struct {
		Selector struct{ MatchLabels map[string]string }
		Template struct{ Spec podSpec }
	}
	Status struct{ ObservedGeneration int64 }
}

type revision struct {
	kubeapi.Resource
	Revision int64
}

type configMap struct {
	kubeapi.Resource
	Data       map[string]string
	BinaryData map[string][]byte
}

type pod struct {
	kubeapi.Resource
	Spec   podSpec
	Status struct {
		Phase, Reason     string
		Conditions        kubeapi.Conditions
		ContainerStatuses []struct {
			Name  string
			State struct{ Waiting, Terminated *struct{ Reason string } }
		}
	}
}

type podSpec struct {
	NodeName     string
	HostNetwork  bool
	NodeSelector map[string]string
	Tolerations  []toleration
	Affinity     struct {
		NodeAffinity struct {
			Required struct{ NodeSelectorTerms []term } `json:"requiredDuringSchedulingIgnoredDuringExecution"`
		}
	}
	Containers []container
	Volumes    []struct {
		Name string
		projection
		Projected struct{ Sources []projection }
	}
}

type projection struct {
	ConfigMap *struct {
		Name  string
		Items []struct{ Key, Path string }
	}
}

type container struct {
	Name, Image string
	Args        []string
	Ports       []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts []struct{ Name, MountPath, SubPath string }
}

// isOurs goes by the last part of the image's name, which a mirror keeps.
func (c container) isOurs() bool {
	return strings.Contains(c.Image[strings.LastIndexByte(c.Image, '/')+1:], "keeldns")
}

// daemon is the container of keeldns.
func (s podSpec) daemon() container {
	if len(s.Containers) == 0 {
		return container{}
	}
	return s.Containers[max(0, slices.IndexFunc(s.Containers, container.isOurs))]
}

// isOurs leaves out the DaemonSet of a removal.
func (d daemonSet) isOurs() bool {
	c := d.Spec.Template.Spec.daemon()
	return (c.isOurs() || d.Labels["app.kubernetes.io/part-of"] == "keeldns") && !slices.Contains(c.Args, "remove")
}

func (d daemonSet) String() string { return d.Namespace + "/" + d.Name }

func (d daemonSet) owns(object kubeapi.Resource) bool {
	return slices.ContainsFunc(object.Owners, func(o kubeapi.Owner) bool { return o.UID == d.UID })
}

// node is where the pod is, or where it waits to be scheduled.
func (p pod) node() string {
	for _, t := range p.Spec.Affinity.NodeAffinity.Required.NodeSelectorTerms {
		if p.Spec.NodeName == "" && len(t.MatchFields) > 0 && len(t.MatchFields[0].Values) > 0 {
			return t.MatchFields[0].Values[0]
		}
	}
	return p.Spec.NodeName
}

func (p pod) metricsPort() int {
	if port, err := strconv.Atoi(p.Annotations["prometheus.io/port"]); err == nil {
		return port
	}
	for _, port := range p.Spec.daemon().Ports {
		if port.Name == "metrics" {
			return port.ContainerPort
		}
	}
	return defaultPort
}

// stopped says why the daemon does not run, or is "" if it does.
func (p pod) stopped() string {
	if scheduled := p.Status.Conditions.Find("PodScheduled"); scheduled.Status == "False" {
		return "not scheduled: " + scheduled.Message
	}
	for _, c := range p.Status.ContainerStatuses {
		if state := cmp.Or(c.State.Waiting, c.State.Terminated); state != nil && c.Name == p.Spec.daemon().Name {
			return cmp.Or(state.Reason, "stopped")
		}
	}
	if p.Status.Phase != "Running" {
		return cmp.Or(p.Status.Reason, p.Status.Phase, "Pending")
	}
	return ""
}
