{{/* The two containers of the main pod. */}}

{{- define "onionbraid.daemonArguments" -}}
{{- $mode := include "onionbraid.mode" . -}}
{{- if eq $mode "controller" }}
{{- $controller := .Values.controller }}
- controller
- --namespace={{ .Release.Namespace }}
- --owner=configmap/{{ include "onionbraid.name" . }}-controller
- {{ print "--backend-image=" (include "onionbraid.imageWithTor" (list . .Values.backendImage) | fromYaml).image | quote }}
- --backend-template=/etc/onionbraid/config/backend-template.yaml
- --backend-torrc=/etc/onionbraid/config/backend-torrc
- --initial-backends={{ int $controller.initialBackends }}
{{- range $controller.namespaces }}
- --allow-namespace={{ . }}
{{- end }}
{{- with $controller.maxServices }}
- --max-services={{ int . }}
{{- end }}
{{- with $controller.maxServicesPerNamespace }}
- --max-services-per-namespace={{ int . }}
{{- end }}
{{- with $controller.maxKeysPerNamespace }}
- --max-keys-per-namespace={{ int . }}
{{- end }}
{{- else if eq $mode "object" }}
- {{ print "--name=" .Values.backends.onionBalancedService | quote }}
- --namespace={{ .Release.Namespace }}
- --key=/run/onionbalance/key/{{ .Values.key.file }}
{{- with .Values.statusConfigMap }}
- {{ print "--status-configmap=" . | quote }}
{{- end }}
{{- else }}
- --config=/etc/onionbraid/config/config.yaml
{{- /* Every interface, since `kubectl port-forward` arrives on loopback. */}}
- --listen=[::]:9036
{{- end }}
- --socket=
{{- if (.Values.tor.external).host }}
- {{ print "--ip=" .Values.tor.external.host | quote }}
- --port={{ .Values.tor.external.port | default 9051 | int }}
{{- end }}
- --verbosity={{ .Values.logLevel }}
- --log-format={{ .Values.logFormat }}
{{- range .Values.extraArgs }}
- {{ quote . }}
{{- end }}
{{- end }}

{{- define "onionbraid.daemonContainer" -}}
{{- $mode := include "onionbraid.mode" . -}}
{{- $external := .Values.tor.external | default dict -}}
{{- $hasPassword := and $external.host $external.existingPasswordSecret -}}
{{- $hasOwnBackends := (.Values.backends.own).service -}}
name: onionbraid
{{ include "onionbraid.image" . }}
args: {{- include "onionbraid.daemonArguments" . | trim | nindent 2 }}
{{- /* Commands that are run by `kubectl exec` get these too. */}}
env:
  - name: POD_IP
    valueFrom:
      fieldRef: {fieldPath: status.podIP}
  {{- if eq $mode "config" }}
  - {name: ONIONBALANCE_CONFIG, value: /etc/onionbraid/config/config.yaml}
  {{- end }}
  {{- if $hasPassword }}
  - {name: ONIONBRAID_TOR_PASSWORD_FILE, value: /run/tor/password}
  {{- end }}
  {{- with .Values.extraEnv }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- with .Values.extraEnvFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
ports:
  - {name: metrics, containerPort: 9036}
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 20
  timeoutSeconds: 6
readinessProbe:
  {{- /* With no backends yet there is nothing to publish, and `helm install --wait` should end all the same. */}}
  httpGet:
    path: {{ and (eq $mode "config") (not $hasOwnBackends) | ternary "/readyz?or-idle" "/readyz" }}
    port: metrics
  timeoutSeconds: 6
{{ include "onionbraid.containerSettings" . }}
resources: {{- toYaml .Values.resources | nindent 2 }}
volumeMounts:
  - {name: run, mountPath: /run/onionbalance}
  {{- if or (not $external.host) $hasPassword }}
  - {name: tor, mountPath: /run/tor, readOnly: true}
  {{- end }}
  {{- if ne $mode "object" }}
  - {name: config, mountPath: /etc/onionbraid/config, readOnly: true}
  {{- end }}
  {{- if ne $mode "controller" }}
  {{- include "onionbraid.keyAndListMounts" . | nindent 2 }}
  {{- end }}
  {{- if $hasOwnBackends }}
  - {name: join, mountPath: /run/onionbalance/join, readOnly: true}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- define "onionbraid.torContainer" -}}
name: tor
{{ include "onionbraid.imageWithTor" (list . .Values.tor.image) }}
command: [tor, --defaults-torrc, /dev/null, -f, /etc/onionbraid/tor/torrc]
{{- with .Values.tor.extraEnv }}
env: {{- toYaml . | nindent 2 }}
{{- end }}
{{- /* The kernel accepts connections for a hung tor, so the daemon is asked. A port's name works only in its own container. */}}
livenessProbe:
  httpGet: {path: "/healthz?tor", port: 9036}
  failureThreshold: 6
  timeoutSeconds: 6
readinessProbe:
  httpGet: {path: "/healthz?tor", port: 9036}
  failureThreshold: 1
  timeoutSeconds: 6
{{ include "onionbraid.containerSettings" . }}
resources: {{- toYaml .Values.tor.resources | nindent 2 }}
volumeMounts:
  - {name: tor, mountPath: /run/tor}
  - {name: torrc, mountPath: /etc/onionbraid/tor, readOnly: true}
  {{- with .Values.tor.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}
