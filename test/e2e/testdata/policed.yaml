# Two more pods on each node that know nothing of keeldns, for tests to put under policies.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: restricted, namespace: default}
spec:
  selector: {matchLabels: {app: restricted}}
  template:
    metadata: {labels: {app: restricted}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers:
      - {name: client, image: "localhost/client:lab", imagePullPolicy: Never, command: [sleep, "2147483647"]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: denied, namespace: default}
spec:
  selector: {matchLabels: {app: denied}}
  template:
    metadata: {labels: {app: denied}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers:
      - {name: client, image: "localhost/client:lab", imagePullPolicy: Never, command: [sleep, "2147483647"]}
