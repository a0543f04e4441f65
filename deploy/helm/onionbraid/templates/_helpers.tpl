{{/*
Names, labels and images.

`helm upgrade --reuse-values` replaces this chart's defaults with those of the installed one. So the templates must
work without any value that version 0.1.0 lacked, which is why they write `(.Values.persistence).enabled`.
*/}}

{{/* What the release's main pod is: "controller", "object" for an OnionBalancedService, "config", or "" for none. */}}
{{- define "onionbraid.mode" -}}
{{- if eq (toString .Values.enabled) "false" -}}
{{- else if not .Values.key.existingSecret -}}
controller
{{- else if .Values.backends.onionBalancedService -}}
object
{{- else -}}
config
{{- end -}}
{{- end }}

{{- define "onionbraid.application" -}}
{{- .Values.nameOverride | default .Chart.Name | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "onionbraid.name" -}}
{{- $application := include "onionbraid.application" . -}}
{{- $usual := contains $application .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $application) -}}
{{- .Values.fullnameOverride | default $usual | trunc 57 | trimSuffix "-" -}}
{{- end }}

{{/* Takes the root and a suffix. A Service's name has stricter rules than a release's. */}}
{{- define "onionbraid.serviceName" -}}
{{- $name := include "onionbraid.name" (first .) | replace "." "-" -}}
{{- if regexMatch "^[0-9]" $name }}{{ $name = printf "onionbraid-%s" $name }}{{ end -}}
{{- $name | trunc 55 | trimSuffix "-" }}{{ last . -}}
{{- end }}

{{- define "onionbraid.serviceAccount" -}}
{{- $account := .Values.serviceAccount | default (dict "create" true) -}}
{{- $account.name | default ($account.create | ternary (include "onionbraid.name" .) "default") -}}
{{- end }}

{{/* Takes the root and a suffix for the kind of pod. The main pod has none, and its selector can never change. */}}
{{- define "onionbraid.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: {{ print (include "onionbraid.application" $root) (last .) | quote }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
{{- end }}

{{/* Takes the root, the selector's suffix and further labels. Ours win, so that the selector always matches. */}}
{{- define "onionbraid.labels" -}}
{{- $root := first . -}}
{{- $ours := include "onionbraid.selector" (initial .) | fromYaml -}}
{{- $_ := set $ours "app.kubernetes.io/version" $root.Chart.AppVersion -}}
{{- $_ := set $ours "app.kubernetes.io/managed-by" $root.Release.Service -}}
{{- merge $ours (last . | default dict) $root.Values.labels | toYaml -}}
{{- end }}

{{/*
Takes `root`. It may also take `name` or `suffix`, `namespace` or `isClusterWide`, `labels`, `annotations`, and the
selector's suffix as `part`.
*/}}
{{- define "onionbraid.metadata" -}}
metadata:
  name: {{ .name | default (print (include "onionbraid.name" .root) (.suffix | default "")) | quote }}
  {{- if not .isClusterWide }}
  namespace: {{ .namespace | default .root.Release.Namespace | quote }}
  {{- end }}
  labels: {{- include "onionbraid.labels" (list .root (.part | default "") .labels) | nindent 4 }}
  {{- with merge dict (.annotations | default dict) .root.Values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{/* Takes an image's values, with its defaults filled in. Gives `image` and `imagePullPolicy`. */}}
{{- define "onionbraid.reference" -}}
{{- $reference := printf "%s:%s" .repository .tag -}}
{{- if contains "@sha256:" .repository }}{{ $reference = .repository }}{{ end -}}
{{- if .digest }}{{ $reference = printf "%s@%s" (splitList "@" $reference | first) .digest }}{{ end -}}
image: {{ quote $reference }}
imagePullPolicy: {{ .pullPolicy | default (eq .repository "onionbraid" | ternary "Never" "IfNotPresent") }}
{{- end }}

{{- define "onionbraid.image" -}}
{{- include "onionbraid.reference" (merge dict .Values.image (dict "tag" .Chart.AppVersion)) -}}
{{- end }}

{{/* Takes the root and the values of an image with tor. The main image's digest is never that one's. */}}
{{- define "onionbraid.imageWithTor" -}}
{{- $root := first . -}}
{{- $main := $root.Values.image -}}
{{- $tag := splitList "@" $main.tag | first -}}
{{- if or (not $tag) (hasSuffix "@sha256" $main.repository) }}{{ $tag = $root.Chart.AppVersion }}{{ end -}}
{{- $defaults := dict "repository" (splitList "@" $main.repository | first) "tag" (printf "%s-tor" $tag) -}}
{{- include "onionbraid.reference" (merge dict (last . | default dict) $defaults) -}}
{{- end }}
