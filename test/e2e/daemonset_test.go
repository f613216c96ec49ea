//go:build e2e && linux

package e2e

import (
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/keeldns/keeldns/test/lab"
)

const (
	daemonSetPath = "/apis/apps/v1/namespaces/kube-system/daemonsets/keeldns"
	// impatient shortens rollouts, and leaves the pods as the manifest has them.
	impatient = `{"spec": {"minReadySeconds": 0}}`
)

// kubeSystem runs kubectl in the namespace of keeldns.
func kubeSystem(t testing.TB, args ...string) {
	t.Helper()
	cluster.Kubectl(t, append([]string{"-n", "kube-system"}, args...)...)
}

func daemonSetStatus(t testing.TB) appsv1.DaemonSetStatus {
	t.Helper()
	var set appsv1.DaemonSet
	lab.Must(t, cluster.Get(daemonSetPath, &set))
	return set.Status
}

// waitForRollout returns when every node runs the DaemonSet's current template, and no other.
func waitForRollout(t testing.TB) {
	t.Helper()
	kubeSystem(t, "rollout", "status", "daemonset/keeldns", "--timeout", lab.Patience.String())
	for _, node := range lab.Nodes() {
		daemonOn(t, node)
	}
}

// createCorefile makes the ConfigMap keeldns-2, as "Changing the Corefile" in docs/install.md does.
func createCorefile(t testing.TB, corefile string) {
	t.Helper()
	kubeSystem(t, "create", "configmap", "keeldns-2", "--from-literal", "Corefile="+corefile)
	t.Cleanup(func() { kubeSystem(t, "delete", "configmap", "keeldns-2") })
}

// reconfigure patches the DaemonSet, on all nodes at once and until the test ends.
func reconfigure(t testing.TB, patchFile string) {
	t.Helper()
	t.Cleanup(func() { reinstall(t) })
	lab.Must(t, cluster.Patch(daemonSetPath, `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": "100%"}}}}`))
	kubeSystem(t, "patch", "daemonset/keeldns", "--patch-file", patchFile)
	waitForRollout(t)
}

// reinstall replaces whatever a test made of keeldns by deploy/keeldns.yaml, on clean nodes.
func reinstall(t testing.TB) {
	t.Helper()
	cluster.Kubectl(t, "delete", "-f", manifestFile, "--ignore-not-found", "--cascade=foreground", "--timeout", lab.Patience.String())
	for _, node := range lab.Nodes() {
		cluster.Shell(t, node, binary+" cleanup")
		if found := traces(t, node); len(found) > 0 {
			t.Errorf("after keeldns cleanup, %s still has %q", node, found)
		}
	}
	cluster.Kubectl(t, "apply", "-f", manifestFile)
	lab.Must(t, cluster.Patch(daemonSetPath, impatient))
	waitForRollout(t)
}
