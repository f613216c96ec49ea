//go:build linux

package lab

import (
	"embed"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"testing"
	"text/template"

	corev1 "k8s.io/api/core/v1"
)

// Enforcer is a network plugin whose rules for NetworkPolicy the lab imitates.
type Enforcer string

// The enforcers. Each has a template in the directory enforcers.
const (
	Calico     Enforcer = "calico"
	KubeRouter Enforcer = "kube-router"
)

// Policy is what a pod may send and be sent.
type Policy string

// The policies. A pod that is given none may do anything.
const (
	// DNSOnly allows port 53 of the DNS pods, and nothing else in either direction.
	DNSOnly Policy = "dns-only"
	DenyAll Policy = "deny-all"
)

//go:embed enforcers/*.nft
var enforcerFiles embed.FS

var enforcerRules = template.Must(template.ParseFS(enforcerFiles, "enforcers/*.nft"))

// workload is a pod, as an enforcer's template sees it.
type workload struct {
	Addr   netip.Addr
	Link   string
	Policy Policy
}

// Enforce gives a node an enforcer's rules for the pods that it has now. policies
// goes by their label "app". A second call replaces the rules in one step.
func (c *Cluster) Enforce(t testing.TB, node Host, enforcer Enforcer, policies map[string]Policy) {
	t.Helper()
	var cluster struct {
		Workloads []workload
		DNSPods   []string
	}
	for _, pod := range c.networkedPods(t, url.Values{"labelSelector": {"k8s-app=kube-dns"}}) {
		cluster.DNSPods = append(cluster.DNSPods, pod.Status.PodIP)
	}
	for _, pod := range c.networkedPods(t, url.Values{"fieldSelector": {"spec.nodeName=" + string(node)}}) {
		addr, err := netip.ParseAddr(pod.Status.PodIP)
		Must(t, err)
		link := c.Shell(t, node, "ip -json route get "+addr.String()+" | jq -j '.[0].dev'")
		cluster.Workloads = append(cluster.Workloads, workload{addr, link, policies[pod.Labels["app"]]})
	}

	var rules strings.Builder
	rules.WriteString("add table ip enforcer\ndelete table ip enforcer\n")
	Must(t, enforcerRules.ExecuteTemplate(&rules, string(enforcer)+".nft", cluster))
	_, err := c.Try(rules.String(), "exec", string(node), "nft", "-f", "-")
	Must(t, err)
	t.Cleanup(func() { c.Shell(t, node, "nft 'add table ip enforcer; delete table ip enforcer'") })
}

// networkedPods lists the running pods that have a network of their own.
func (c *Cluster) networkedPods(t testing.TB, query url.Values) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	Must(t, c.Get("/api/v1/pods?"+query.Encode(), &list))
	return slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
		return pod.Spec.HostNetwork || pod.Status.Phase != corev1.PodRunning
	})
}
