package kube

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/keeldns/keeldns/nodeagent/internal/backends"
)

// A new Node can be some time without its zone label, and some never get one.
var zoneRetry = Retry{First: 30 * time.Second, Max: 30 * time.Minute}

// WatchSlices calls changed with all of a Service's slices, once they are listed
// and after each change, and tells live whether they are current. Both run on
// the calling goroutine. It returns when ctx ends.
func (c *Client) WatchSlices(ctx context.Context, namespace, service string, changed func([]backends.Slice), live func(bool)) {
	s := stream[*discoveryv1.EndpointSlice, backends.Slice]{
		caller:  caller{outages: c.outages, resource: EndpointSlices, namespace: namespace},
		client:  c,
		group:   c.discovery,
		labels:  labels.Set{discoveryv1.LabelServiceName: service}.String(),
		newItem: func() *discoveryv1.EndpointSlice { return &discoveryv1.EndpointSlice{} },
		live:    live,
	}
	s.reduce, s.changed = backends.ParseSlice, changed
	s.run(ctx)
}

// WatchNode calls changed with what [backends.Warning] says of one Node, once it
// is known and after each write to the Node. It returns when ctx ends.
func (c *Client) WatchNode(ctx context.Context, name string, drainTaints []string, changed func(warning string)) {
	s := stream[*corev1.Node, string]{
		caller:  caller{outages: c.outages, resource: Nodes},
		client:  c,
		group:   c.core,
		fields:  fields.OneTermEqualSelector(metav1.ObjectNameField, name).String(),
		newItem: func() *corev1.Node { return &corev1.Node{} },
		live:    func(bool) {},
	}
	s.reduce = func(node *corev1.Node) string { return backends.Warning(name, node, drainTaints) }
	s.changed = func(found []string) {
		if len(found) == 0 {
			changed(s.reduce(nil))
		} else {
			changed(found[0])
		}
	}
	s.run(ctx)
}

// Zone returns a Node's zone without watching it. It waits until the Node has
// one, and returns "" if ctx ends first.
func (c *Client) Zone(ctx context.Context, name string) string {
	caller := caller{outages: c.outages, resource: Nodes}
	defer caller.leave()
	failed, unlabelled := backoff{Retry: c.Retry}, backoff{Retry: zoneRetry}
	for {
		var node corev1.Node
		err := c.core.Get().Resource(Nodes).Name(name).
			VersionedParams(&metav1.GetOptions{ResourceVersion: anyVersion}, c.params).
			MaxRetries(0).Timeout(requestTimeout).Do(ctx).Into(&node)
		if ctx.Err() != nil {
			return ""
		}
		wait := &unlabelled
		if err == nil || apierrors.IsNotFound(err) {
			caller.succeed()
		} else {
			caller.fail(err)
			wait = &failed
		}
		if zone := node.Labels[corev1.LabelTopologyZone]; zone != "" {
			return zone
		}
		if !sleep(ctx, wait.next()) {
			return ""
		}
	}
}
