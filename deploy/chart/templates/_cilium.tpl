{{/*
What mode cilium takes from the Service of cluster DNS, as YAML, from a dict of root and settings.

Cilium redirects a Service's port only to a pod's port of the same name. It applies network
policy after the redirect, so the pod must also carry the label by which policies allow DNS.
*/}}
{{- define "keeldns.cilium" -}}
{{- $given := .root.Values.cilium | default dict -}}
{{- $service := lookup "v1" "Service" .settings.dnsNamespace .settings.service -}}
{{- $names := dict -}}
{{- range dig "spec" "ports" list $service -}}
  {{- if eq (int .port) 53 }}{{ $_ := set $names .protocol (.name | default "dns") }}{{ end -}}
{{- end -}}
{{- if not $names }}{{ $names = dict "UDP" "dns" "TCP" "dns-tcp" }}{{ end -}}
{{- with $given.udpPortName }}{{ $_ := set $names "UDP" . }}{{ end -}}
{{- with $given.tcpPortName }}{{ $_ := set $names "TCP" . }}{{ end -}}
{{- $label := printf "k8s-app=%s" (dig "spec" "selector" "k8s-app" "kube-dns" $service) -}}
{{- if kindIs "string" $given.policyLabel }}{{ $label = $given.policyLabel }}{{ end -}}
ports:
{{- range $protocol := list "UDP" "TCP" }}
{{- with get $names $protocol }}
- {name: {{ quote . }}, protocol: {{ $protocol }}}
{{- end }}
{{- end }}
{{- with $label }}
labels: {{ dict (splitList "=" . | first) (splitList "=" . | last) | toJson }}
{{- end }}
{{- end }}

{{/*
Fails if pods with the policy label would pass for cluster DNS where that harms it, from a dict
of their namespace and their labels with and without it. They may be endpoints of its Service:
they answer, and skip each other.
*/}}
{{- define "keeldns.refusePolicyLabel" -}}
{{- $fix := `Add a label that only cluster DNS has to that selector. Or set cilium.policyLabel="", and allow app.kubernetes.io/name=keeldns in your DNS policies` -}}
{{- range (lookup "policy/v1" "PodDisruptionBudget" .namespace "").items -}}
  {{- if include "keeldns.selectsByPolicyLabel" (list .spec.selector $) -}}
    {{- fail (printf "the PodDisruptionBudget %s would count keeldns's pods, and let a drain evict all of cluster DNS. %s" .metadata.name $fix) -}}
  {{- end -}}
{{- end -}}
{{- range $kind := list "Deployment" "DaemonSet" -}}
  {{- range $workload := (lookup "apps/v1" $kind $.namespace "").items -}}
    {{- $pod := $workload.spec.template.spec -}}
    {{- $rules := dig "affinity" "podAntiAffinity" "requiredDuringSchedulingIgnoredDuringExecution" list $pod -}}
    {{- /* One more pod on every node leaves the spread over nodes as it was. */ -}}
    {{- range $pod.topologySpreadConstraints -}}
      {{- if and (eq .whenUnsatisfiable "DoNotSchedule") (ne .topologyKey "kubernetes.io/hostname") }}{{ $rules = append $rules . }}{{ end -}}
    {{- end -}}
    {{- range $rules -}}
      {{- if and (not .matchLabelKeys) (include "keeldns.selectsByPolicyLabel" (list .labelSelector $)) -}}
        {{- fail (printf "the anti-affinity or topology spread of the %s %s would count keeldns's pods, and keep its own from being scheduled. %s" $kind $workload.metadata.name $fix) -}}
      {{- end -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- end }}

{{- define "keeldns.selectsByPolicyLabel" -}}
{{- if not (include "keeldns.selects" (list (first .) (last .).without)) -}}
  {{- include "keeldns.selects" (list (first .) (last .).with) -}}
{{- end -}}
{{- end }}

{{/* "true" if a label selector matches, and otherwise nothing, from a list of the selector and the labels. */}}
{{- define "keeldns.selects" -}}
{{- $labels := last . -}}
{{- with first . -}}
  {{- $matches := true -}}
  {{- range $key, $value := .matchLabels }}{{ $matches = and $matches (eq (get $labels $key) $value) }}{{ end -}}
  {{- range .matchExpressions -}}
    {{- $found := and (hasKey $labels .key) (or (not .values) (has (get $labels .key) .values)) -}}
    {{- $matches = and $matches (eq $found (has .operator (list "In" "Exists"))) -}}
  {{- end -}}
  {{- if $matches }}true{{ end -}}
{{- end -}}
{{- end }}
