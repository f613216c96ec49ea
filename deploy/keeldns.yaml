# keeldns on every node, answering on 169.254.20.10. See docs/install.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: keeldns
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns}
---
# The backends of cluster DNS. This Role and its binding belong in that Service's namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: keeldns
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns}
rules:
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: keeldns
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: keeldns}
subjects:
- {kind: ServiceAccount, name: keeldns, namespace: kube-system}
---
# The backends' Nodes, for cordons, taints and other warnings. Each is watched by name, but
# the names change, so the rule cannot list them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: keeldns
  labels: {app.kubernetes.io/name: keeldns}
rules:
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: keeldns
  labels: {app.kubernetes.io/name: keeldns}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: keeldns}
subjects:
- {kind: ServiceAccount, name: keeldns, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: keeldns
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns}
data:
  Corefile: |
    # Every name goes to cluster DNS, so its stub domains and rewrites still apply.
    .:53 {
        bind 169.254.20.10
        errors
        cache {
            success 9984 30
            denial 9984 5
            serve_stale 1h verify
        }
        # The kubelet sets the variable to the ClusterIP of kube-dns. That is the
        # fallback for a keeldns that starts while the API server is down.
        forward . service://kube-system/kube-dns {$KUBE_DNS_SERVICE_HOST}
        loadbalance
        loop
        reload
        health 169.254.20.10:8080
        ready 169.254.20.10:8181
        prometheus :9253
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: keeldns
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: keeldns}
  minReadySeconds: 5
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # Two instances cannot share a node, so there is no surge. A dead node takes up one
      # unavailable slot for good; the second keeps the rollout moving.
      maxSurge: 0
      maxUnavailable: 2
  template:
    metadata:
      labels: {app.kubernetes.io/name: keeldns}
      annotations:
        # keeldns must outlive the other pods of a node that is being scaled down.
        cluster-autoscaler.kubernetes.io/enable-ds-eviction: "false"
        prometheus.io/scrape: "true"
        prometheus.io/port: "9253"
    spec:
      serviceAccountName: keeldns
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default # the node's nameservers, never cluster DNS, which may be keeldns itself
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - operator: Exists
      containers:
      # No ports are declared: on the host's network each would become a hostPort.
      - name: keeldns
        image: localhost/keeldns:dev
        imagePullPolicy: IfNotPresent
        args: [-conf, /etc/keeldns/Corefile, -localip, 169.254.20.10]
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        resources:
          requests: {cpu: 25m, memory: 64Mi} # no CPU limit: throttling would delay every lookup
        securityContext:
          runAsUser: 0 # Kubernetes gives added capabilities to no other user
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add:
            - NET_ADMIN # to put the address on the node
            - NET_BIND_SERVICE # port 53
        livenessProbe:
          httpGet: {host: 169.254.20.10, port: 8080, path: /health}
          periodSeconds: 10
          timeoutSeconds: 5
        readinessProbe:
          httpGet: {host: 169.254.20.10, port: 8181, path: /ready}
          periodSeconds: 2
          timeoutSeconds: 5
        volumeMounts:
        - {name: config, mountPath: /etc/keeldns, readOnly: true}
      volumes:
      - name: config
        configMap: {name: keeldns}
