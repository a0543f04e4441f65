{{- $name := include "onionbraid.name" . }}
{{- $object := .Values.backends.onionBalancedService }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
apiVersion: apps/v1
kind: Deployment
{{ include "onionbraid.metadata" (list . "" dict) }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "onionbraid.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "onionbraid.labels" (list . .Values.podLabels) | nindent 8 }}
      {{- /* Only tor needs a restart. The daemon watches its own files. */}}
      {{- $checksum := dict "checksum/torrc" (include "onionbraid.torrc" . | sha256sum) }}
      annotations: {{- merge $checksum .Values.podAnnotations .Values.annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: {{ not (empty $object) }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1001
        runAsGroup: 1001
        fsGroup: 1001
        seccompProfile: {type: RuntimeDefault}
      {{- range $field := list "priorityClassName" "schedulerName" "runtimeClassName" "imagePullSecrets" "affinity" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
      {{- with index $.Values $field }}
      {{- dict $field . | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      containers:
        - name: onionbraid
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --socket=
            - --verbosity={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
            {{- if $object }}
            - --name={{ $object }}
            - --namespace={{ .Release.Namespace }}
            - --key=/run/onionbalance/key/{{ .Values.key.file }}
            {{- with .Values.statusConfigMap }}
            - --status-configmap={{ . }}
            {{- end }}
            {{- else }}
            - --config=/etc/onionbraid/config/config.yaml
            - --listen=[$(POD_IP)]:9036
            {{- end }}
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
          ports:
            - {name: metrics, containerPort: 9036}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 6
          securityContext: {{- include "onionbraid.restricted" . | nindent 12 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: run, mountPath: /run/onionbalance}
            - {name: key, mountPath: /run/onionbalance/key, readOnly: true}
            - {name: tor, mountPath: /run/tor, readOnly: true}
            {{- if not $object }}
            - {name: config, mountPath: /etc/onionbraid/config, readOnly: true}
            {{- end }}
            {{- if .Values.backends.existingConfigMap }}
            - {name: backends, mountPath: /etc/onionbraid/backends, readOnly: true}
            {{- end }}
        - name: tor
          {{- with .Values.tor.image }}
          image: {{ printf "%s:%s" (.repository | default $.Values.image.repository) (.tag | default (printf "%s-tor" $tag)) | quote }}
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          command: [tor, --defaults-torrc, /dev/null, -f, /etc/onionbraid/tor/torrc]
          securityContext: {{- include "onionbraid.restricted" . | nindent 12 }}
          resources: {{- toYaml .Values.tor.resources | nindent 12 }}
          volumeMounts:
            - {name: tor, mountPath: /run/tor}
            - {name: torrc, mountPath: /etc/onionbraid/tor, readOnly: true}
      volumes:
        - name: run
          emptyDir: {}
        - name: tor
          emptyDir: {}
        - name: key
          secret:
            secretName: {{ .Values.key.existingSecret | quote }}
            defaultMode: 288 # 0440
        - name: torrc
          configMap: {name: {{ $name }}-torrc}
        {{- if not $object }}
        - name: config
          configMap: {name: {{ $name }}}
        {{- end }}
        {{- with .Values.backends.existingConfigMap }}
        - name: backends
          configMap: {name: {{ quote . }}}
        {{- end }}
