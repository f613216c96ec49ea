# The patch of "Take over the kube-dns ClusterIP" in docs/install.md.
spec:
  template:
    spec:
      containers:
      - name: keeldns
        args: [-conf, /etc/keeldns/Corefile, -localip, "169.254.20.10,10.96.0.10"]
      volumes:
      - {name: config, configMap: {name: keeldns-2}}
