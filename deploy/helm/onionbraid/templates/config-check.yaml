{{- /*
A running daemon keeps its last good config and stays ready, so Helm cannot see that a new one is bad. This hook
reads the new config before anything is changed. It lacks `discover`, whose Secret the upgrade may be about to make.
*/}}
{{- if and (eq (include "onionbraid.mode" .) "config") (ne (toString (.Values.configCheck).enabled) "false") }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" "helm.sh/hook-output-log-policy" "hook-failed" }}
{{- $config := dict "onionbraid/new-config" (include "onionbraid.config" (list . dict)) }}
apiVersion: batch/v1
kind: Job
{{ include "onionbraid.metadata" (dict "root" . "suffix" "-check" "part" "-check" "annotations" $hook) }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  ttlSecondsAfterFinished: 86400
  template:
    metadata:
      labels: {{- include "onionbraid.labels" (list . "-check" .Values.podLabels) | nindent 8 }}
      annotations: {{- merge $config .Values.podAnnotations .Values.annotations | toYaml | nindent 8 }}
    spec:
      {{- include "onionbraid.hookPodSettings" . | nindent 6 }}
      containers:
        - name: onionbraid
          {{- include "onionbraid.image" . | nindent 10 }}
          args: [check, --config=/etc/onionbraid/config/config.yaml]
          {{- include "onionbraid.containerSettings" . | nindent 10 }}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/onionbraid/config, readOnly: true}
            {{- include "onionbraid.keyAndListMounts" . | nindent 12 }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          downwardAPI:
            items:
              - path: config.yaml
                fieldRef: {fieldPath: "metadata.annotations['onionbraid/new-config']"}
        {{- include "onionbraid.keyAndListVolumes" . | nindent 8 }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
