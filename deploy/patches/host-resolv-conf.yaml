# Lets "forward . /etc/resolv.conf" follow the node's own file as it changes:
#
#   kubectl -n kube-system patch daemonset keeldns --patch-file deploy/patches/host-resolv-conf.yaml
#
# Directories are mounted because a mounted file keeps its content when it is replaced.
# If /etc/resolv.conf is a link into another directory, mount that one under /host too.
spec:
  template:
    spec:
      containers:
      - name: keeldns
        args: [-conf, /etc/keeldns/Corefile, -localip, 169.254.20.10, -host-root, /host]
        volumeMounts:
        - {name: host-etc, mountPath: /host/etc, readOnly: true}
        - {name: host-resolved, mountPath: /host/run/systemd/resolve, readOnly: true}
      volumes:
      - name: host-etc
        hostPath: {path: /etc, type: Directory}
      - name: host-resolved
        hostPath: {path: /run/systemd/resolve, type: DirectoryOrCreate}
