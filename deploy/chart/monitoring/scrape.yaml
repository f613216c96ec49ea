# For a Prometheus without the operator: what the chart's PodMonitor amounts to.
# Prometheus must be allowed to list and watch the pods of the namespace.
scrape_configs:
- job_name: keeldns
  scrape_interval: 30s
  metrics_path: /metrics
  kubernetes_sd_configs:
  - role: pod
    namespaces: {names: [kube-system]}
  relabel_configs:
  - {action: drop, source_labels: [__meta_kubernetes_pod_phase], regex: (Failed|Succeeded)}
  - action: keep
    source_labels: [__meta_kubernetes_pod_label_app_kubernetes_io_name, __meta_kubernetes_pod_labelpresent_app_kubernetes_io_name]
    regex: (keeldns);true
  - {source_labels: [__meta_kubernetes_namespace], target_label: namespace}
  # The pods declare no port, so discovery gives none.
  - {action: replace, source_labels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", target_label: __address__, replacement: "${1}:9253"}
  - {action: replace, source_labels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", target_label: __address__, replacement: "[${1}]:9253"}
  - {action: replace, source_labels: [__meta_kubernetes_pod_node_name], target_label: node}
  - {action: replace, source_labels: [__meta_kubernetes_pod_controller_name], target_label: daemonset}
  - {action: replace, target_label: job, replacement: keeldns}
  # Add no label that tells a node's two pods apart: in an upgrade they share one port,
  # and every query would be counted twice.
