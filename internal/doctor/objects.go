package doctor

import (
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/keeldns/keeldns/internal/kubeapi"
)

// These are the parts of the API's objects that the checks read.

type daemonSet struct {
	kubeapi.Resource
	Spec struct {
		Selector struct{ MatchLabels map[string]string }
		Template struct {
			Metadata kubeapi.Meta
			Spec     podSpec
		}
	}
}

func (d daemonSet) String() string { return "DaemonSet " + d.Namespace + "/" + d.Name }

// daemon returns the container in which a DaemonSet runs a keeldns that serves. The
// image counts as well as the label, since it may have replaced node-cache's.
func (d daemonSet) daemon() (container, bool) {
	for _, c := range d.Spec.Template.Spec.Containers {
		ours := strings.Contains(path.Base(c.Image), "keeldns") || c.Name == "keeldns"
		if args := c.arguments(); ours && (len(args) == 0 || strings.HasPrefix(args[0], "-")) {
			return c, true
		}
	}
	return container{}, false
}

type podSpec struct {
	ServiceAccountName string
	HostNetwork        bool
	NodeSelector       map[string]string
	Affinity           affinity
	Tolerations        []toleration
	Containers         []container
	Volumes            []struct {
		Name      string
		ConfigMap struct {
			Name  string
			Items []struct{ Key, Path string }
		}
	}
}

type container struct {
	Name, Image   string
	Command, Args []string
	Env           []struct{ Name, Value string }
	VolumeMounts  []struct{ Name, MountPath, SubPath string }
}

func (c container) arguments() arguments {
	return slices.Concat(c.Command[min(1, len(c.Command)):], c.Args)
}

type affinity struct {
	NodeAffinity struct {
		Required struct {
			NodeSelectorTerms []struct{ MatchExpressions, MatchFields []requirement }
		} `json:"requiredDuringSchedulingIgnoredDuringExecution"`
	}
}

type requirement struct {
	Key, Operator string
	Values        []string
}

func (r requirement) matches(labels map[string]string) bool {
	value, present := labels[r.Key]
	switch r.Operator {
	case "In":
		return present && slices.Contains(r.Values, value)
	case "NotIn":
		return !present || !slices.Contains(r.Values, value)
	case "Exists":
		return present
	case "DoesNotExist":
		return !present
	}
	have, err := strconv.ParseInt(value, 10, 64)
	if err != nil || len(r.Values) != 1 {
		return false
	}
	bound, err := strconv.ParseInt(r.Values[0], 10, 64)
	return err == nil && (r.Operator == "Gt" && have > bound || r.Operator == "Lt" && have < bound)
}

type taint struct{ Key, Value, Effect string }

func (t taint) String() string {
	if t.Value == "" {
		return t.Key + ":" + t.Effect
	}
	return t.Key + "=" + t.Value + ":" + t.Effect
}

type toleration struct{ Key, Operator, Value, Effect string }

func (o toleration) tolerates(t taint) bool {
	return (o.Effect == "" || o.Effect == t.Effect) && (o.Key == "" || o.Key == t.Key) && (o.Operator == "Exists" || o.Value == t.Value)
}

type clusterNode struct {
	kubeapi.Resource
	Spec   struct{ Taints []taint }
	Status struct {
		Conditions kubeapi.Conditions
		Addresses  []struct{ Address string }
	}
}

type pod struct {
	kubeapi.Resource
	Spec struct {
		NodeName string
		Affinity affinity
	}
	Status struct {
		Phase, Reason, Message string
		Conditions             kubeapi.Conditions
		ContainerStatuses      []struct {
			State struct{ Waiting struct{ Reason string } }
		}
	}
}

// node is the pod's Node or, until it is scheduled, the one that its DaemonSet made it for.
func (p pod) node() string {
	for _, term := range p.Spec.Affinity.NodeAffinity.Required.NodeSelectorTerms {
		for _, field := range term.MatchFields {
			if p.Spec.NodeName == "" && field.Operator == "In" && len(field.Values) == 1 {
				return field.Values[0]
			}
		}
	}
	return p.Spec.NodeName
}

type service struct {
	kubeapi.Resource
	Spec struct {
		ClusterIPs []string
		Selector   map[string]string
	}
}

type endpointSlice struct {
	kubeapi.Resource
	Endpoints []struct{ Conditions endpointConditions }
}

type endpointConditions struct{ Ready, Serving, Terminating *bool }

// usable looks at all three, since publishNotReadyAddresses forces Ready.
func (c endpointConditions) usable() bool {
	return (c.Ready == nil || *c.Ready) && (c.Serving == nil || *c.Serving) && (c.Terminating == nil || !*c.Terminating)
}

type configMap struct {
	kubeapi.Resource
	Data map[string]string
}

type event struct {
	kubeapi.Resource
	Message string
}

func selects(selector, labels map[string]string) bool {
	for key, want := range selector {
		if got, ok := labels[key]; !ok || got != want {
			return false
		}
	}
	return true
}

// labelSelector writes matchLabels as kubectl takes them.
func labelSelector(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ",")
}
