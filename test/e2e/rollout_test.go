//go:build e2e && linux

package e2e

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/keeldns/keeldns/test/lab"
)

const nextImage = "localhost/keeldns:next"

// startClients sends a stream from the client pod of each node.
func startClients(t testing.TB, nodes ...lab.Host) (loads []*lab.Load) {
	t.Helper()
	for _, node := range nodes {
		loads = append(loads, startStream(t, cluster.Pod(t, node, "app=client").Network(), linkLocal))
	}
	waitForAnswers(t, fromKeeldns, loads...)
	return loads
}

func daemonPods(t testing.TB) []corev1.Pod {
	t.Helper()
	var list corev1.PodList
	lab.Must(t, cluster.Get("/api/v1/namespaces/kube-system/pods?labelSelector=app.kubernetes.io/name=keeldns", &list))
	return list.Items
}

// waitForImage waits until each node's only keeldns pod is a ready one with image.
func waitForImage(t testing.TB, image string, nodes ...lab.Host) {
	t.Helper()
	lab.Eventually(t, func() error {
		for _, pod := range daemonPods(t) {
			if got := pod.Spec.Containers[0].Image; got != image && slices.Contains(nodes, lab.Host(pod.Spec.NodeName)) {
				return fmt.Errorf("%s on %s has %s, want %s", pod.Name, pod.Spec.NodeName, got, image)
			}
		}
		return nil
	})
	for _, node := range nodes {
		daemonOn(t, node)
	}
}

func TestRollouts(t *testing.T) {
	begin(t)
	for _, node := range lab.Nodes() {
		cluster.Shell(t, node, "ctr -n k8s.io images tag --force localhost/keeldns:dev "+nextImage)
	}
	loads := startClients(t, lab.Nodes()...)
	step := func(name string, f func(*testing.T)) {
		t.Run(name, func(t *testing.T) {
			start := time.Now()
			f(t)
			waitForAnswers(t, fromKeeldns, loads...)
			mustBeKeeldns(t, ended(t, start, loads...))
		})
	}
	step("upgrade", func(t *testing.T) {
		kubeSystem(t, "set", "image", "daemonset/keeldns", "keeldns="+nextImage)
		waitForImage(t, nextImage, lab.Nodes()...)
	})
	step("rollback", func(t *testing.T) {
		kubeSystem(t, "rollout", "undo", "daemonset/keeldns")
		waitForImage(t, "localhost/keeldns:dev", lab.Nodes()...)
	})
	step("wrong upstream", stallOnAWrongUpstream)
}

// The wrong upstream is the worst kind: it answers at once, and denies every cluster name.
func stallOnAWrongUpstream(t *testing.T) {
	lab.Nameserver(t, lab.Outside1, "example.test.", netip.MustParseAddr("192.0.2.1"))
	var old []daemon
	for _, node := range lab.Nodes() {
		old = append(old, daemonOn(t, node))
	}
	createCorefile(t, fmt.Sprintf(".:53 {\nbind 169.254.20.10\nforward . %v\nprometheus :9253\n}\n", lab.Outside1.Addr()))
	kubeSystem(t, "patch", "daemonset/keeldns", "-p",
		`{"spec": {"template": {"spec": {"volumes": [{"name": "config", "configMap": {"name": "keeldns-2"}}]}}}}`)

	// The old pod is well, and must not pass the new one's probe for it.
	lab.Eventually(t, func() error {
		var events corev1.EventList
		lab.Must(t, cluster.Get("/api/v1/namespaces/kube-system/events?fieldSelector=reason=Unhealthy", &events))
		pods := daemonPods(t)
		for _, e := range events.Items {
			if e.Count >= 3 && strings.Contains(e.Message, "leaving the running keeldns to serve") &&
				slices.ContainsFunc(pods, func(p corev1.Pod) bool { return p.UID == e.InvolvedObject.UID }) {
				return nil
			}
		}
		return fmt.Errorf("no pod has failed three probes for its answers: %+v", daemonSetStatus(t))
	})
	if pods := daemonPods(t); len(pods) != len(old)+1 {
		t.Errorf("there are %d pods, want the %d old ones and one new", len(pods), len(old))
	}

	kubeSystem(t, "rollout", "undo", "daemonset/keeldns")
	for _, d := range old {
		if now := daemonOn(t, d.Node); now.Name != d.Name || now.PID != d.PID {
			t.Errorf("%s on %s did not last", d.Name, d.Node)
		}
	}
}

func TestRolloutPassesADeadNode(t *testing.T) {
	t.Parallel() // Kubernetes takes 50 s to notice the death
	begin(t)
	loads, start := startClients(t, lab.Node1, lab.Node2), time.Now()
	t.Cleanup(func() { waitForRollout(t) })
	cluster.CutOff(t, lab.Node3)

	var before []string
	for _, pod := range daemonPods(t) {
		before = append(before, pod.Name)
	}
	kubeSystem(t, "rollout", "restart", "daemonset/keeldns")
	for _, node := range []lab.Host{lab.Node1, lab.Node2} {
		lab.Eventually(t, func() error {
			if d := daemonOn(t, node); slices.Contains(before, d.Name) {
				return fmt.Errorf("%s still runs %s: %+v", node, d.Name, daemonSetStatus(t))
			}
			return nil
		})
	}
	waitForAnswers(t, fromKeeldns, loads...)
	mustBeKeeldns(t, ended(t, start, loads...))
}
