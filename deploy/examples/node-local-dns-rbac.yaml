# Lets keeldns, run from NodeLocal DNSCache's manifest, leave a backend before a drain and
# fail open on the link-local address. Running pods notice by themselves: see docs/migration.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: node-local-dns-backends, namespace: kube-system}
rules:
- {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: node-local-dns-backends}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: node-local-dns-backends}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: node-local-dns-backends}
subjects: [{kind: ServiceAccount, name: node-local-dns, namespace: kube-system}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: node-local-dns-backends, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: node-local-dns-backends}
subjects: [{kind: ServiceAccount, name: node-local-dns, namespace: kube-system}]
