# Cluster DNS on every untainted node, on a port other than the Service's.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: dns-per-node, namespace: kube-system}
spec:
  selector: {matchLabels: {k8s-app: dns-per-node}}
  template:
    metadata: {labels: {k8s-app: dns-per-node}}
    spec:
      serviceAccountName: coredns
      dnsPolicy: Default
      containers:
      - name: coredns
        image: localhost/coredns:lab
        imagePullPolicy: Never
        args: [-conf, /etc/coredns/Corefile]
        env: [{name: DNS_PORT, value: "5353"}]
        resources: {requests: {cpu: 100m}}
        readinessProbe: {httpGet: {path: /ready, port: 8181}, periodSeconds: 2, timeoutSeconds: 10}
        volumeMounts: [{name: config, mountPath: /etc/coredns}]
      volumes: [{name: config, configMap: {name: coredns}}]
