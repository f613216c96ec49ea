# Makes the DaemonSet race the host's own lookups too. See docs/host-lookups.md.
#
#   kubectl -n kube-system patch daemonset keeldns --patch-file deploy/patches/intercept-host.yaml
#
# It includes host-resolv-conf.yaml, and replaces the container's arguments.
spec:
  template:
    spec:
      containers:
      - name: keeldns
        args: [-conf, /etc/keeldns/Corefile, -localip, 169.254.20.10, -host-root, /host, -intercept-host]
        volumeMounts:
        - {name: host-etc, mountPath: /host/etc, readOnly: true}
        - {name: host-resolved, mountPath: /host/run/systemd/resolve, readOnly: true}
        - {name: host-networkmanager, mountPath: /host/run/NetworkManager, readOnly: true}
      volumes:
      - name: host-etc
        hostPath: {path: /etc, type: Directory}
      - name: host-resolved
        hostPath: {path: /run/systemd/resolve, type: DirectoryOrCreate}
      - name: host-networkmanager
        hostPath: {path: /run/NetworkManager, type: DirectoryOrCreate}
