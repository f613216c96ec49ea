mode: openshift
localIPs: []
clusterDNS: {ips: [172.30.0.10]}
bypass: true
