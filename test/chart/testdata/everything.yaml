image: {repository: localhost/other, tag: "1.0", pullPolicy: Never, pullSecrets: [first, second]}
clusterDNS: {namespace: default, service: rke2-coredns, domain: corp.internal}
localIPs: [169.254.25.10, "fd00::10"]
externalNames: node
followResolvConf: true
zones:
  corp.example: [192.0.2.1, "[2001:db8::1]:5353"]
directives: |
  cache 30 {
      serve_stale 1h verify
  }
  loadbalance
interceptHost: true
extraArgs: [-tracked]
bypass: true
nodeSelector: {canary: "true"}
rollout: {maxSurge: 3, maxUnavailable: 2, minReadySeconds: 0}
metricsAddress: pod-ip
metricsPort: 9353
priorityClassName: system-cluster-critical
podAnnotations: {example.test/owner: dns}
podLabels: {team: dns}
resources: {limits: {memory: 256Mi}}
