{{- /* The chart's own backends. */}}
{{- if and (include "onionbraid.mode" .) (.Values.backends.own).service }}
{{- $own := .Values.backends.own }}
{{- $name := include "onionbraid.name" . }}
{{- $selector := include "onionbraid.selector" (list . "-backend") }}
{{- $service := include "onionbraid.serviceName" (list . "-backend") }}

{{- /* The name is absolute, so that no search domain can answer for a Service that is missing. */}}
{{- $target := contains "." $own.service | ternary $own.service (printf "%s.%s" $own.service .Release.Namespace) }}
{{- $target = printf "%s.svc.%s." $target (trimSuffix "." $own.clusterDomain) }}

{{- $overNodes := dict "maxSkew" 1 "topologyKey" "kubernetes.io/hostname" "whenUnsatisfiable" "ScheduleAnyway" "labelSelector" (dict "matchLabels" (fromYaml $selector)) }}
{{- $placement := merge dict $own (dict "topologySpreadConstraints" (list $overNodes)) }}

{{- if not $own.existingJoinSecret }}
{{- $installed := lookup "v1" "Secret" .Release.Namespace (print $name "-join") }}
---
apiVersion: v1
kind: Secret
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-join") }}
data:
  join.secret: {{ dig "data" "join.secret" (randBytes 32 | b64enc) $installed | quote }}
{{- end }}
---
# The balancer finds the pods in this Service's EndpointSlices. A pod is ready only after it has been found.
apiVersion: v1
kind: Service
{{ include "onionbraid.metadata" (dict "root" . "name" $service "part" "-backend") }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: join, port: 9037}
---
apiVersion: apps/v1
kind: Deployment
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-backend" "part" "-backend") }}
spec:
  {{- if not (kindIs "invalid" $own.replicas) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  minReadySeconds: {{ $own.minReadySeconds }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  template:
    metadata:
      labels: {{- include "onionbraid.labels" (list . "-backend" $own.podLabels) | nindent 8 }}
      annotations:
        {{- /* The torrc is a part of the pod, so a bad one cannot reach a pod that works. */}}
        onionbraid/torrc: {{ toJson $own.torrc }}
        {{- with merge dict $own.podAnnotations .Values.annotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "onionbraid.serviceAccount" . | quote }}
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: {{ add $own.leaveTimeoutSeconds 10 }}
      {{- include "onionbraid.podSettings" (list . $placement) | nindent 6 }}
      containers:
        - name: backend
          {{- include "onionbraid.imageWithTor" (list . .Values.backendImage) | nindent 10 }}
          args:
            - backend
            - --frontend={{ $own.frontend }}
            {{- range $own.ports }}
            - --port={{ int .port }}={{ $target }}:{{ .servicePort | default .port | int }}
            {{- end }}
            - --tor-data=/var/lib/onionbraid/tor-data
            - --borrow-guards
            - --torrc=/etc/onionbraid/tor/torrc
            - --join-listen=[::]:9037
            - --join-secret-file=/run/onionbalance/join/join.secret
            - --leave-timeout={{ int $own.leaveTimeoutSeconds }}s
            - --leave-grace={{ int $own.leaveGraceSeconds }}s
            - --listen=[::]:9038
            - --verbosity={{ .Values.logLevel }}
            - --log-format={{ .Values.logFormat }}
          ports:
            - {name: join, containerPort: 9037}
            - {name: probes, containerPort: 9038}
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 20
            timeoutSeconds: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 3
            timeoutSeconds: 3
          {{- include "onionbraid.containerSettings" . | nindent 10 }}
          resources: {{- toYaml $own.resources | nindent 12 }}
          volumeMounts:
            - {name: tor, mountPath: /var/lib/onionbraid}
            - {name: torrc, mountPath: /etc/onionbraid/tor, readOnly: true}
            - {name: join, mountPath: /run/onionbalance/join, readOnly: true}
      volumes:
        - name: tor
          emptyDir: {}
        - name: torrc
          downwardAPI:
            items:
              - path: torrc
                fieldRef: {fieldPath: "metadata.annotations['onionbraid/torrc']"}
        {{- include "onionbraid.joinSecretVolume" . | nindent 8 }}
{{- end }}
