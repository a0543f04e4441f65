{{- $backends := .Values.backends }}
{{- if and $backends.onionBalancedService (or $backends.list $backends.existingConfigMap .Values.settings .Values.refreshInterval) }}
{{- fail "with backends.onionBalancedService, backends and settings come from that object; remove the others" }}
{{- else if not (or $backends.onionBalancedService $backends.list $backends.existingConfigMap) }}
{{- fail "set backends.list, backends.existingConfigMap or backends.onionBalancedService" }}
{{- else if and .Values.statusConfigMap (not $backends.onionBalancedService) }}
{{- fail "statusConfigMap needs backends.onionBalancedService" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
{{ include "onionbraid.metadata" (list . "-torrc" dict) }}
data:
  torrc: {{ printf "%s\n" (include "onionbraid.torrc" .) | quote }}
{{- if not $backends.onionBalancedService }}
{{- $service := merge (dict "key" (printf "/run/onionbalance/key/%s" .Values.key.file) "instances" $backends.list) .Values.settings }}
{{- if $backends.existingConfigMap }}
{{- $_ := set $service "instances-from" "/etc/onionbraid/backends" }}
{{- end }}
{{- $config := dict "status-socket-location" "/run/onionbalance/control" "services" (list $service) }}
{{- with .Values.refreshInterval }}
{{- $_ := set $config "refresh-interval" . }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "onionbraid.metadata" (list . "" dict) }}
data:
  config.yaml: | {{- toYaml $config | nindent 4 }}
{{- end }}
