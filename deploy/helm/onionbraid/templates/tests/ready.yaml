{{- /* `helm test` passes once /readyz does. For a balancer, that takes a descriptor which HSDirs have confirmed. */}}
{{- if and (include "onionbraid.mode" .) (.Values.metricsService).enabled }}
{{- $hook := dict "helm.sh/hook" "test" "helm.sh/hook-delete-policy" "before-hook-creation" }}

{{- $admitsOwnNamespace := has (dict "podSelector" dict) (.Values.networkPolicy.metricsFrom | default list) }}
{{- if and .Values.networkPolicy.enabled (not $admitsOwnNamespace) }}
{{- $whileTesting := dict "helm.sh/hook" "test" "helm.sh/hook-weight" "-1" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-test" "part" "-test" "annotations" $whileTesting) }}
spec:
  podSelector:
    matchLabels: {{- include "onionbraid.selector" (list . "") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "onionbraid.selector" (list . "-test") | nindent 14 }}
      ports:
        - {protocol: TCP, port: 9036}
{{- end }}
---
apiVersion: v1
kind: Pod
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-test" "part" "-test" "labels" .Values.podLabels "annotations" (merge $hook .Values.podAnnotations)) }}
spec:
  activeDeadlineSeconds: 240
  {{- include "onionbraid.hookPodSettings" . | nindent 2 }}
  containers:
    - name: test
      {{- include "onionbraid.imageWithTor" (list . .Values.backendImage) | nindent 6 }}
      env:
        - {name: HOST, value: {{ include "onionbraid.serviceName" (list . "-metrics") }}}
        - {name: PORT, value: "9036"}
      command:
        - bash
        - -c
        - |
          ask() {
            exec 3<>"/dev/tcp/$HOST/$PORT" && printf 'GET /readyz HTTP/1.0\r\n\r\n' >&3 && cat <&3
          }
          for _ in {1..15}; do
            answer=$(ask 2>&1)
            echo "/readyz: ${answer##*$'\n'}"
            [[ $answer == HTTP/1.?\ 200* ]] && exit 0
            sleep 2
          done
          exit 1
      {{- include "onionbraid.containerSettings" . | nindent 6 }}
      resources: {{- toYaml .Values.resources | nindent 8 }}
{{- end }}
