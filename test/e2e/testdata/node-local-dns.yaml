# Shaped like NodeLocal DNSCache for kube-proxy's iptables or nftables mode: no RBAC, host
# ports, an old pod that stops before the new one starts, and a Corefile with placeholders.
apiVersion: v1
kind: ServiceAccount
metadata: {name: node-local-dns, namespace: kube-system}
---
apiVersion: v1
kind: Service
metadata: {name: kube-dns-upstream, namespace: kube-system}
spec:
  selector: {k8s-app: kube-dns}
  ports:
  - {name: dns, port: 53, protocol: UDP}
  - {name: dns-tcp, port: 53, protocol: TCP}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: node-local-dns, namespace: kube-system}
data:
  Corefile: |
    cluster.local:53 in-addr.arpa:53 ip6.arpa:53 {
        bind 169.254.20.10 10.96.0.10
        forward . __PILLAR__CLUSTER__DNS__ {
            force_tcp
        }
        cache {
            success 4096 30
            denial 4096 5
        }
        health 169.254.20.10:8080
        prometheus :9253
        errors
        reload
    }
    .:53 {
        bind 169.254.20.10 10.96.0.10
        forward . __PILLAR__UPSTREAM__SERVERS__
        cache 30
        prometheus :9253
        errors
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-local-dns, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: node-local-dns}}
  updateStrategy: {rollingUpdate: {maxUnavailable: 10%}}
  template:
    metadata: {labels: {k8s-app: node-local-dns}}
    spec:
      serviceAccountName: node-local-dns
      priorityClassName: system-node-critical
      hostNetwork: true
      dnsPolicy: Default
      tolerations: [{operator: Exists}]
      containers:
      - name: node-cache
        image: localhost/node-cache-stand-in:lab
        imagePullPolicy: Never
        args: [-localip, "169.254.20.10,10.96.0.10", -conf, /etc/Corefile, -upstreamsvc, kube-dns-upstream]
        securityContext: {capabilities: {add: [NET_ADMIN]}}
        resources: {requests: {cpu: 25m, memory: 5Mi}}
        ports:
        - {name: dns, containerPort: 53, protocol: UDP}
        - {name: dns-tcp, containerPort: 53, protocol: TCP}
        - {name: metrics, containerPort: 9253, protocol: TCP}
        livenessProbe:
          httpGet: {host: 169.254.20.10, port: 8080, path: /health}
          initialDelaySeconds: 60
          timeoutSeconds: 5
        # The same request, so that the kubelet's verdict shows without a minute's wait.
        readinessProbe:
          httpGet: {host: 169.254.20.10, port: 8080, path: /health}
          periodSeconds: 1
          timeoutSeconds: 5
        volumeMounts:
        - {name: xtables-lock, mountPath: /run/xtables.lock}
        - {name: base, mountPath: /etc/coredns}
        - {name: kube-dns, mountPath: /etc/kube-dns}
      volumes:
      - name: xtables-lock
        hostPath: {path: /run/xtables.lock, type: FileOrCreate}
      - name: base
        configMap: {name: node-local-dns, items: [{key: Corefile, path: Corefile.base}]}
      - name: kube-dns
        configMap: {name: kube-dns, optional: true}
