# A pod on each node that knows nothing of keeldns.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: unmodified, namespace: default}
spec:
  selector: {matchLabels: {app: unmodified}}
  template:
    metadata: {labels: {app: unmodified}}
    spec:
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers:
      - name: client
        image: localhost/client:lab
        imagePullPolicy: Never
        command: [sleep, "2147483647"]
