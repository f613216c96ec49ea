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
  minReadySeconds: 10
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # A node's old pod serves until the new one is ready, which it never is if it would
      # answer worse. A dead node does not stall a surge.
      maxSurge: 10%
      maxUnavailable: 0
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
      # No ports are declared: on the host's network each would become a hostPort, and
      # the new pod of a rollout could not be scheduled beside the old one.
      - name: keeldns
        image: localhost/keeldns:dev
        imagePullPolicy: IfNotPresent
        args: [-conf, /etc/keeldns/Corefile, -localip, 169.254.20.10]
        env:
        - name: NODE_NAME
          valueFrom:
            fieldRef: {fieldPath: spec.nodeName}
        resources:
          # On a saturated node, the CPU request is the daemon's share.
          requests: {cpu: 100m, memory: 64Mi}
          # The daemon stays under 64 MiB, and the probes' processes count too.
          # No CPU limit: throttling would delay every lookup.
          limits: {memory: 128Mi}
        securityContext:
          runAsUser: 0 # Kubernetes gives added capabilities to no other user
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          seccompProfile: {type: RuntimeDefault}
          capabilities:
            drop: [ALL]
            add:
            - NET_ADMIN # the address, the nftables rules and socket marks
            - NET_BIND_SERVICE # port 53
        # Two pods on a node share their ports, so the old one could pass the new one's HTTP
        # probe. These use a socket in the pod's own /run/keeldns.
        livenessProbe:
          exec: {command: [keeldns, ready, -live]}
          periodSeconds: 10
          timeoutSeconds: 10
        readinessProbe:
          exec: {command: [keeldns, ready]}
          periodSeconds: 5
          timeoutSeconds: 10
        volumeMounts:
        - {name: config, mountPath: /etc/keeldns, readOnly: true}
        - {name: run, mountPath: /run/keeldns}
      volumes:
      - name: run
        emptyDir: {medium: Memory, sizeLimit: 1Mi}
      - name: config
        configMap: {name: keeldns}
