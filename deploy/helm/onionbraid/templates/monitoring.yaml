{{- if include "onionbraid.mode" . }}
{{- $selector := include "onionbraid.selector" (list . "") }}

{{- if (.Values.metricsService).enabled }}
{{- $service := .Values.metricsService }}
---
apiVersion: v1
kind: Service
{{ include "onionbraid.metadata" (dict "root" . "name" (include "onionbraid.serviceName" (list . "-metrics")) "labels" $service.labels "annotations" $service.annotations) }}
spec:
  clusterIP: None
  # An unready pod is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector: {{- $selector | nindent 4 }}
  ports:
    - {name: metrics, port: 9036}
{{- end }}

{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "onionbraid.metadata" (dict "root" . "labels" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- $selector | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      {{- if not (contains "onionbraid" (include "onionbraid.name" .)) }}
      # The alert OnionbraidDown finds the job by this word.
      relabelings:
        - targetLabel: job
          replacement: {{ .Release.Namespace }}/{{ include "onionbraid.name" . }}-onionbraid
      {{- end }}
{{- end }}

{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
{{ include "onionbraid.metadata" (dict "root" . "labels" .Values.prometheusRule.labels) }}
spec:
  {{- $groups := (.Files.Get "alerts.yaml" | fromYaml).groups }}
  {{- if eq (include "onionbraid.mode" .) "controller" }}
  {{- $groups = concat $groups (.Files.Get "controller-alerts.yaml" | fromYaml).groups }}
  {{- end }}
  groups: {{- toYaml $groups | nindent 4 }}
{{- end }}
{{- end }}
