package doctor

import (
	"slices"
	"strconv"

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
	Endpoints []struct {
		Conditions struct{ Ready, Serving, Terminating *bool }
	}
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
