{{- define "onionbraid.name" -}}
{{- $name := contains .Chart.Name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) -}}
{{- $name | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{- define "onionbraid.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* Takes the root and further labels. Ours win, so that the selector always matches. */}}
{{- define "onionbraid.labels" -}}
{{- $root := first . -}}
{{- $ours := include "onionbraid.selector" $root | fromYaml -}}
{{- $_ := set $ours "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $ours (last .) $root.Values.labels | toYaml -}}
{{- end }}

{{/* Takes the root, a suffix for the name, and further labels. */}}
{{- define "onionbraid.metadata" -}}
{{- $root := first . -}}
metadata:
  name: {{ include "onionbraid.name" $root }}{{ index . 1 }}
  namespace: {{ $root.Release.Namespace | quote }}
  labels: {{- include "onionbraid.labels" (list $root (last .)) | nindent 4 }}
  {{- with $root.Values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- define "onionbraid.torrc" -}}
DataDirectory /run/tor/data
SocksPort 0
ControlPort 127.0.0.1:9051
CookieAuthentication 1
CookieAuthFile /run/tor/cookie
{{ .Values.tor.extraConfig }}
{{- end }}

{{- define "onionbraid.restricted" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities:
  drop: [ALL]
{{- end }}
