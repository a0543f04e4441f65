{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "onionbraid.metadata" (list . "" dict) }}
spec:
  maxUnavailable: {{ .Values.podDisruptionBudget.maxUnavailable }}
  selector:
    matchLabels: {{- include "onionbraid.selector" . | nindent 6 }}
{{- end }}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "onionbraid.metadata" (list . "" dict) }}
spec:
  podSelector:
    matchLabels: {{- include "onionbraid.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with .Values.networkPolicy.metricsFrom }}
  ingress:
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - {protocol: TCP, port: 9036}
  {{- end }}
  egress:
    # Relays listen on any address and port.
    - ports:
        - {protocol: TCP}
        - {protocol: UDP, port: 53}
{{- end }}
