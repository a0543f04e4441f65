{{/* What several of the chart's pods have in common. */}}

{{/* Takes the root, and the values that say where the pod runs. */}}
{{- define "onionbraid.podSettings" -}}
{{- $root := first . -}}
{{- $placement := last . -}}
{{- $released := dict "runAsNonRoot" true "runAsUser" 1001 "runAsGroup" 1001 "fsGroup" 1001 "seccompProfile" (dict "type" "RuntimeDefault") -}}
enableServiceLinks: false
securityContext:
  {{- range $field, $value := $root.Values.podSecurityContext | default $released }}
  {{- if not (kindIs "invalid" $value) }}
  {{- dict $field $value | toYaml | nindent 2 }}
  {{- end }}
  {{- end }}
{{- with $root.Values.imagePullSecrets }}
imagePullSecrets: {{- toYaml . | nindent 2 }}
{{- end }}
{{- range $field := list "priorityClassName" "schedulerName" "runtimeClassName" "affinity" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
{{- with index $placement $field }}
{{- dict $field . | toYaml | nindent 0 }}
{{- end }}
{{- end }}
{{- end }}

{{/* For a hook's pod. It runs beside the main pod, so it must not share that one's rules for keeping apart. */}}
{{- define "onionbraid.hookPodSettings" -}}
{{- $placement := pick .Values "priorityClassName" "schedulerName" "runtimeClassName" "nodeSelector" "tolerations" -}}
{{- $_ := set $placement "affinity" (pick (.Values.affinity | default dict) "nodeAffinity") -}}
restartPolicy: Never
automountServiceAccountToken: false
{{- /* An account that the chart makes may not be there yet. */}}
{{- if and .Values.serviceAccount (not .Values.serviceAccount.create) }}
serviceAccountName: {{ include "onionbraid.serviceAccount" . | quote }}
{{- end }}
{{ include "onionbraid.podSettings" (list . $placement) }}
{{- end }}

{{- define "onionbraid.containerSettings" -}}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The files that the config names. */}}
{{- define "onionbraid.keyAndListMounts" -}}
- {name: key, mountPath: /run/onionbalance/key, readOnly: true}
{{- if .Values.backends.existingConfigMap }}
- {name: backends, mountPath: /etc/onionbraid/backends, readOnly: true}
{{- end }}
{{- end }}

{{- define "onionbraid.keyAndListVolumes" -}}
- name: key
  secret:
    secretName: {{ .Values.key.existingSecret | quote }}
    defaultMode: 288 # 0440
{{- with .Values.backends.existingConfigMap }}
- name: backends
  configMap: {name: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "onionbraid.joinSecretVolume" -}}
- name: join
  secret:
    secretName: {{ .Values.backends.own.existingJoinSecret | default (printf "%s-join" (include "onionbraid.name" .)) | quote }}
    items: [{key: join.secret, path: join.secret}]
    defaultMode: 288 # 0440
{{- end }}
