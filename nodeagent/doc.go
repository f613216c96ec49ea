// Package nodeagent is the part of keeldns that knows about the node it runs on.
// [Cluster] follows a DNS Service's backends through the Kubernetes API, and
// [Host] owns the node's addresses and packet rules. Neither knows of the other
// or of the resolver: the caller passes on the list of backends.
//
// A Cluster keeps these invariants:
//
//   - The API server is an adviser. While it is down, slow or forbidden, the
//     last list stands and nothing waits for it.
//   - A warning demotes a backend and never removes the last one, so DNS works
//     with every node cordoned, this one included.
//   - A backend that was never ready is never listed, because a replica that has
//     not synced denies names that exist.
//   - The cost to the API server does not grow with the number of Nodes: for each
//     Service, one watch of its EndpointSlices and at most eight of single Nodes.
//     Only [Cluster.Census], which the daemon never calls, lists them all.
package nodeagent
