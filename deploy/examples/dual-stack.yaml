# Helm values for a dual-stack cluster. The ClusterIPs are those that this prints:
#
#   kubectl -n kube-system get service kube-dns -o jsonpath='{.spec.clusterIPs}'
localIPs: [169.254.20.10, "fd00:169:254:20::10"]
clusterDNS:
  ips: [10.96.0.10, "fd00:10:96::a"]
