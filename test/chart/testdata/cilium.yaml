mode: cilium
