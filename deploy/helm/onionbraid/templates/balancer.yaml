{{- /* The main pod, which is the balancer of one address or the controller. */}}
{{- $mode := include "onionbraid.mode" . }}
{{- if $mode }}
{{- $name := include "onionbraid.name" . }}
{{- $external := .Values.tor.external | default dict }}
{{- $persistence := .Values.persistence | default dict }}
{{- $sharedClaim := and $persistence.enabled $persistence.existingClaim }}
{{- $isStatefulSet := and $persistence.enabled (not $persistence.existingClaim) }}
{{- $hasOwnBackends := (.Values.backends.own).service }}
{{- $keepsGuards := include "onionbraid.keepsGuardsInSecret" . }}

{{- /* These files are read only at the start. The daemon watches the others. */}}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" "onionbraid" }}
{{- if not $external.host }}
{{- $_ := set $annotations "checksum/torrc" (include "onionbraid.torrc" . | sha256sum) }}
{{- end }}
{{- if eq $mode "controller" }}
{{- $_ := set $annotations "checksum/backends" (print (include "onionbraid.backendTemplate" .) .Values.controller.backendTorrc | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: {{ if $isStatefulSet }}StatefulSet{{ else }}Deployment{{ end }}
{{ include "onionbraid.metadata" (dict "root" .) }}
spec:
  replicas: {{ .Values.replicaCount }}
  {{- if $isStatefulSet }}
  serviceName: {{ include "onionbraid.serviceName" (list . "-metrics") }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata: {name: tor}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $persistence.size | default "1Gi" | quote }}}
  {{- else if $sharedClaim }}
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  {{- end }}
  selector:
    matchLabels: {{- include "onionbraid.selector" (list . "") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "onionbraid.labels" (list . "" .Values.podLabels) | nindent 8 }}
      annotations: {{- merge $annotations .Values.podAnnotations .Values.annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "onionbraid.serviceAccount" . | quote }}
      automountServiceAccountToken: {{ or (ne $mode "config") (not (empty $hasOwnBackends)) }}
      {{- include "onionbraid.podSettings" (list . .Values) | nindent 6 }}
      {{- if or .Values.extraInitContainers $keepsGuards }}
      initContainers:
        {{- with .Values.extraInitContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if $keepsGuards }}
        - {{ include "onionbraid.guardsContainer" (list . "restore") | indent 10 | trim }}
        {{- end }}
      {{- end }}
      containers:
        - {{ include "onionbraid.daemonContainer" . | indent 10 | trim }}
        {{- if not $external.host }}
        - {{ include "onionbraid.torContainer" . | indent 10 | trim }}
        {{- end }}
        {{- with .Values.extraContainers }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
        {{- if $keepsGuards }}
        - {{ include "onionbraid.guardsContainer" (list . "keep") | indent 10 | trim }}
        {{- end }}
      volumes:
        - name: run
          emptyDir: {}
        {{- if not $external.host }}
        - name: torrc
          configMap: {name: {{ $name }}-torrc}
        {{- if $sharedClaim }}
        - name: tor
          persistentVolumeClaim: {claimName: {{ quote $sharedClaim }}}
        {{- else if not $isStatefulSet }}
        - name: tor
          emptyDir: {}
        {{- end }}
        {{- else if $external.existingPasswordSecret }}
        - name: tor
          secret:
            secretName: {{ quote $external.existingPasswordSecret }}
            items: [{key: password, path: password}]
            defaultMode: 288 # 0440
        {{- end }}
        {{- if eq $mode "controller" }}
        - name: config
          configMap: {name: {{ $name }}-controller}
        {{- else }}
        {{- include "onionbraid.keyAndListVolumes" . | nindent 8 }}
        {{- end }}
        {{- if eq $mode "config" }}
        - name: config
          configMap: {name: {{ quote $name }}}
        {{- end }}
        {{- if $hasOwnBackends }}
        {{- include "onionbraid.joinSecretVolume" . | nindent 8 }}
        {{- end }}
        {{- if $keepsGuards }}
        {{- include "onionbraid.guardsTokenVolume" . | nindent 8 }}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
