package kube

import (
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// pageSize bounds the objects that are in memory at once.
const pageSize = 250

// RemoveTaint takes the taints with a key off a Node, and reports whether it had
// any. It fails if the Node changes meanwhile, so it never undoes another's write.
func (c *Client) RemoveTaint(ctx context.Context, name, key string) (removed bool, err error) {
	var node corev1.Node
	if err := c.core.Get().Resource(Nodes).Name(name).Timeout(requestTimeout).Do(ctx).Into(&node); err != nil {
		return false, err
	}
	var patch struct {
		Metadata struct {
			ResourceVersion string `json:"resourceVersion"`
		} `json:"metadata"`
		Spec struct {
			Taints []corev1.Taint `json:"taints"`
		} `json:"spec"`
	}
	patch.Metadata.ResourceVersion = node.ResourceVersion
	patch.Spec.Taints = slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(t corev1.Taint) bool { return t.Key == key })
	if len(patch.Spec.Taints) == len(node.Spec.Taints) {
		return false, nil
	}
	body, err := json.Marshal(patch)
	if err == nil {
		err = c.core.Patch(types.MergePatchType).Resource(Nodes).Name(name).Body(body).Timeout(requestTimeout).Do(ctx).Error()
	}
	return err == nil, err
}

// LinuxNodes returns, for each Node that can run keeldns, whether it is Ready.
func (c *Client) LinuxNodes(ctx context.Context) (map[string]bool, error) {
	ready := map[string]bool{}
	err := eachPage(ctx, c, Nodes, "", corev1.LabelOSStable+"=linux", func(page *corev1.NodeList) {
		for _, node := range page.Items {
			ready[node.Name] = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			})
		}
	})
	return ready, err
}

// NodesWithReadyPod returns the Nodes on which a pod that matches selector is ready.
func (c *Client) NodesWithReadyPod(ctx context.Context, namespace, selector string) (map[string]bool, error) {
	nodes := map[string]bool{}
	err := eachPage(ctx, c, "pods", namespace, selector, func(page *corev1.PodList) {
		for _, pod := range page.Items {
			if pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			}) {
				nodes[pod.Spec.NodeName] = true
			}
		}
	})
	return nodes, err
}

type list[L corev1.NodeList | corev1.PodList] interface {
	*L
	runtime.Object
	GetContinue() string
}

func eachPage[L corev1.NodeList | corev1.PodList, P list[L]](ctx context.Context, c *Client, resource, namespace, selector string, visit func(P)) error {
	options := metav1.ListOptions{LabelSelector: selector, Limit: pageSize}
	for {
		page := P(new(L))
		err := c.core.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).
			VersionedParams(&options, c.params).Timeout(requestTimeout).Do(ctx).Into(page)
		if err != nil {
			return err
		}
		visit(page)
		if options.Continue = page.GetContinue(); options.Continue == "" {
			return nil
		}
	}
}
