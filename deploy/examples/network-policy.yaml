# Lets the pods of a namespace resolve, whoever answers. Like any egress policy, it
# denies them all egress that no other policy allows.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: allow-dns
spec:
  podSelector: {}
  policyTypes: [Egress]
  egress:
  - ports:
    - {port: 53, protocol: UDP}
    - {port: 53, protocol: TCP}
    to:
    # keeldns is on the host's network, which no pod selector matches.
    - ipBlock: {cidr: 169.254.20.10/32}
    - ipBlock: {cidr: 10.96.0.10/32} # the ClusterIP of your DNS Service
    # Cluster DNS gets the queries whenever keeldns steps aside.
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}
