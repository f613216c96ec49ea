# A pod on the tainted node that uses keeldns, pointed at it as docs/install.md shows.
apiVersion: v1
kind: Pod
metadata: {name: client, namespace: default, labels: {app: client}}
spec:
  nodeSelector: {kubernetes.io/hostname: node1}
  tolerations: [{key: dedicated, value: clients, effect: NoSchedule}]
  dnsPolicy: None
  dnsConfig:
    nameservers: [169.254.20.10]
    searches: [default.svc.cluster.local, svc.cluster.local, cluster.local]
    options: [{name: ndots, value: "5"}, {name: attempts, value: "1"}]
  containers:
  - name: client
    image: localhost/client:lab
    imagePullPolicy: Never
    command: [sleep, "2147483647"]
