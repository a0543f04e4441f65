{{- /* Takes the root and the selector's suffix. */}}
{{- define "onionbraid.disruptionBudget" }}
{{- $root := first . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "onionbraid.metadata" (dict "root" $root "suffix" (last .) "part" (last .)) }}
spec:
  maxUnavailable: {{ $root.Values.podDisruptionBudget.maxUnavailable }}
  {{- if semverCompare ">=1.27-0" $root.Capabilities.KubeVersion.Version }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  {{- end }}
  selector:
    matchLabels: {{- include "onionbraid.selector" . | nindent 6 }}
{{- end }}

{{- /* Takes `root`, `suffix`, the `pods` to select, and the `port` that is open to `from`. */}}
{{- define "onionbraid.networkPolicy" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "onionbraid.metadata" (dict "root" .root "suffix" .suffix "part" .suffix) }}
spec:
  podSelector:
    matchLabels: {{- .pods | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- if .from }}
  ingress:
    - from: {{- toYaml .from | nindent 8 }}
      ports:
        - {protocol: TCP, port: {{ .port }}}
  {{- end }}
  egress:
    # Relays listen on any address and port.
    - ports:
        - {protocol: TCP}
        - {protocol: UDP, port: 53}
{{- end }}

{{- $mode := include "onionbraid.mode" . }}
{{- $hasOwnBackends := (.Values.backends.own).service }}

{{- if and $mode .Values.podDisruptionBudget.enabled }}
{{- include "onionbraid.disruptionBudget" (list . "") }}
{{- if $hasOwnBackends }}
{{- include "onionbraid.disruptionBudget" (list . "-backend") }}
{{- end }}
{{- end }}

{{- if and $mode .Values.networkPolicy.enabled }}
{{- $mainPods := include "onionbraid.selector" (list . "") }}
{{- include "onionbraid.networkPolicy" (dict "root" . "suffix" "" "pods" $mainPods "port" 9036 "from" .Values.networkPolicy.metricsFrom) }}

{{- $backendPods := "" }}
{{- if eq $mode "controller" }}
{{- $backendPods = "app.kubernetes.io/managed-by: onionbraid-controller" }}
{{- else if $hasOwnBackends }}
{{- $backendPods = include "onionbraid.selector" (list . "-backend") }}
{{- end }}
{{- if $backendPods }}
{{- $from := list (dict "podSelector" (dict "matchLabels" (fromYaml $mainPods))) }}
{{- include "onionbraid.networkPolicy" (dict "root" . "suffix" "-backend" "pods" $backendPods "port" 9037 "from" $from) }}
{{- end }}
{{- end }}
