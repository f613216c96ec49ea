# A pod on each node that uses keeldns, pointed at it as docs/install.md shows.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: client, namespace: default}
spec:
  selector: {matchLabels: {app: client}}
  template:
    metadata: {labels: {app: client}}
    spec:
      tolerations: [{operator: Exists}]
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
