# Stands in for the host's nameservers when they die, and needs no API server. Copy it to the
# kubelet's staticPodPath. If the DaemonSet runs there too, first read docs/host-lookups.md.
apiVersion: v1
kind: Pod
metadata:
  name: keeldns-host
  namespace: kube-system
  labels: {app.kubernetes.io/name: keeldns-host} # outside the DaemonSet's selector
spec:
  priorityClassName: system-node-critical
  priority: 2000001000 # the kubelet does not look the class up
  hostNetwork: true
  dnsPolicy: Default
  enableServiceLinks: false
  tolerations:
  - operator: Exists
  containers:
  - name: keeldns
    image: localhost/keeldns:dev
    imagePullPolicy: IfNotPresent
    args: [-intercept-host, -host-root, /host]
    resources:
      requests: {cpu: 100m, memory: 64Mi}
      limits: {memory: 128Mi} # keeldns sizes its caches from this, and leaves room for the probes
    securityContext:
      runAsUser: 0 # Kubernetes gives added capabilities to no other user
      allowPrivilegeEscalation: false
      readOnlyRootFilesystem: true
      seccompProfile: {type: RuntimeDefault}
      capabilities:
        drop: [ALL]
        add:
        - NET_ADMIN # the nftables rules and socket marks
        - NET_BIND_SERVICE # ports 225 to 253
    livenessProbe:
      exec: {command: [keeldns, ready, -live]}
      periodSeconds: 10
      timeoutSeconds: 10
    readinessProbe:
      exec: {command: [keeldns, ready]}
      periodSeconds: 5
      timeoutSeconds: 10
    volumeMounts:
    - {name: run, mountPath: /run/keeldns}
    - {name: host-etc, mountPath: /host/etc, readOnly: true}
    - {name: host-resolved, mountPath: /host/run/systemd/resolve, readOnly: true}
    - {name: host-networkmanager, mountPath: /host/run/NetworkManager, readOnly: true}
  volumes:
  - name: run
    emptyDir: {medium: Memory, sizeLimit: 1Mi}
  # Directories are mounted because a mounted file keeps its content when it is replaced.
  - name: host-etc
    hostPath: {path: /etc, type: Directory}
  - name: host-resolved
    hostPath: {path: /run/systemd/resolve, type: DirectoryOrCreate}
  - name: host-networkmanager
    hostPath: {path: /run/NetworkManager, type: DirectoryOrCreate}
