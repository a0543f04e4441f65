{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "onionbraid.metadata" (list . "" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {{- include "onionbraid.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
