# NodeLocal DNSCache's flags, volumes and ports, as a plain pod, which leaves nothing on the node.
apiVersion: v1
kind: ConfigMap
metadata: {name: fleet-node-cache, namespace: kube-system}
data:
  Corefile: |
    .:53 {
        forward . __PILLAR__CLUSTER__DNS__
        prometheus :9253
    }
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: fleet-node-cache, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: fleet-node-cache}
  template:
    metadata:
      labels: {k8s-app: fleet-node-cache}
    spec:
      nodeSelector: {kubernetes.io/hostname: node2}
      dnsPolicy: Default
      containers:
      - name: node-cache
        image: localhost/keeldns:dev
        args: [-localip, 169.254.20.10, -conf, /etc/Corefile, -upstreamsvc, kube-dns, -skipteardown=true, -setupinterface=false, -setupiptables=false]
        securityContext: {runAsUser: 0}
        ports:
        - {name: dns, containerPort: 53, protocol: UDP}
        - {name: metrics, containerPort: 9253}
        volumeMounts:
        - {name: config-volume, mountPath: /etc/coredns}
        - {name: kube-dns-config, mountPath: /etc/kube-dns}
      volumes:
      - name: kube-dns-config
        configMap: {name: kube-dns, optional: true}
      - name: config-volume
        configMap:
          name: fleet-node-cache
          items: [{key: Corefile, path: Corefile.base}]
