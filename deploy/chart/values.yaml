# docs/install.md explains each value, and docs/platforms.md each mode.

# cluster-ip, link-local, cilium or openshift.
mode: cluster-ip

image:
  repository: localhost/keeldns
  tag: dev
  pullPolicy: IfNotPresent
  pullSecrets: []

# The Service of cluster DNS.
clusterDNS:
  # Default: kube-system and kube-dns, or in openshift mode openshift-dns and dns-default.
  namespace: ""
  service: ""
  domain: cluster.local
  # Its ClusterIPs. Default: the primary one, which is found by itself.
  ips: []

# Addresses that keeldns adds to each node.
# Default: [169.254.20.10], or in openshift mode [169.254.200.10].
localIPs: null

# Who is asked for names outside the cluster's domain: cluster-dns, or node for the
# nameservers in the node's resolv.conf.
externalNames: cluster-dns
# With externalNames=node, follow that file as it changes. Mounts the node's /etc, read-only.
followResolvConf: false
# Zones with upstreams of their own, such as {corp.example: [192.0.2.1]}.
zones: {}
# Corefile directives for every zone. The chart adds bind, forward and prometheus.
directives: |
  errors
  loop
  cache {
      denial 10000 5
      serve_stale 1h verify 5s # only once cluster DNS has failed the query, or gone silent
  }
# Race the node's own lookups too. Mounts its /etc, read-only. Always on in openshift mode.
interceptHost: false
extraArgs: []

# Leave every query to cluster DNS.
bypass: false
# Run only on nodes with these labels, for a canary.
nodeSelector: {}
# In link-local mode, the key of a taint to remove from each node once keeldns is ready there.
startupTaint: ""

rollout:
  # On how many nodes at once a new pod starts beside the old one. That needs room for both,
  # and on a full node Kubernetes preempts a workload for it. Default: 0 wherever cluster DNS
  # can answer in keeldns's place, and otherwise 10%.
  maxSurge: null
  # With no surge, on how many nodes at once the pod is replaced.
  maxUnavailable: 10%
  minReadySeconds: 10

# In cilium mode. The defaults are read from the Service of cluster DNS, where Helm can look.
cilium:
  # The label by which network policies allow DNS, for keeldns's pods to carry too, or "" for
  # none. Default: the k8s-app that the Service selects, or k8s-app=kube-dns.
  policyLabel: null
  # The names of the Service's ports 53. Default: as found, or dns and dns-tcp.
  udpPortName: ""
  tcpPortName: ""

# Bind metricsPort to one address: pod-ip, which on the host's network is the node's, or an
# IP address such as 127.0.0.1. Default: every address.
metricsAddress: ""
metricsPort: 9253
# docs/monitoring.md explains these. The first two need the Prometheus operator's CRDs.
monitoring:
  podMonitor: false
  # A PrometheusRule with the alerts, and the records that the dashboard reads.
  rules: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # Where those go, if not beside the pods, and the labels by which they are selected.
  namespace: ""
  labels: {}
  interval: 30s
  skipAlerts: []
  # Where you serve docs/runbooks.md. Each alert then has a runbook_url.
  runbookURL: ""

podAnnotations: {}
podLabels: {}
# With this class the kubelet never evicts keeldns, and the kernel kills it last.
priorityClassName: system-node-critical
resources:
  # On a saturated node, the CPU request is the daemon's share.
  requests: {cpu: 100m, memory: 64Mi}
  # keeldns sizes its caches from this: see docs/memory.md. A CPU limit would delay every lookup.
  limits: {memory: 128Mi}
