# Lets the pods of a namespace resolve at the link-local address, from their first query.
# Pods that ask the ClusterIP need only the second peer, as they do without keeldns.
# Like any egress policy, it denies all egress that no other policy allows.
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
    - ipBlock: {cidr: 169.254.20.10/32}
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}
