{{- $mode := include "onionbraid.mode" . }}
{{- if and $mode (not (.Values.tor.external).host) }}
---
apiVersion: v1
kind: ConfigMap
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-torrc") }}
data:
  torrc: {{ printf "%s\n" (include "onionbraid.torrc" .) | quote }}
{{- end }}

{{- if eq $mode "config" }}
{{- $further := dict }}
{{- if (.Values.backends.own).service }}
{{- $slices := printf "%s/%s" .Release.Namespace (include "onionbraid.serviceName" (list . "-backend")) }}
{{- $_ := set $further "discover" (dict "endpoint-slices" $slices "secret-file" "/run/onionbalance/join/join.secret") }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
{{ include "onionbraid.metadata" (dict "root" .) }}
data:
  config.yaml: | {{- include "onionbraid.config" (list . $further) | nindent 4 }}
{{- end }}

{{- if eq $mode "controller" }}
---
# It owns the backends, so Kubernetes deletes them along with it. The keys have no owner.
apiVersion: v1
kind: ConfigMap
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-controller") }}
data:
  backend-template.yaml: | {{- include "onionbraid.backendTemplate" . | nindent 4 }}
  backend-torrc: {{ .Values.controller.backendTorrc | quote }}
  # For the next upgrade to compare with.
  namespaces: {{ join "," .Values.controller.namespaces | quote }}
{{- end }}
