{{/* The containers that carry the guards of the main pod's tor over to the next pod. */}}

{{/* Empty if the pod has no tor, or a volume that lasts. */}}
{{- define "onionbraid.keepsGuardsInSecret" -}}
{{- if and (include "onionbraid.mode" .) (not (.Values.tor.external).host) (not (.Values.persistence).enabled) }}true{{ end -}}
{{- end }}

{{/* Takes the root, and "restore" for the init container or "keep" for the one beside tor. */}}
{{- define "onionbraid.guardsContainer" -}}
{{- $root := first . -}}
name: {{ last . }}-guards
{{ include "onionbraid.image" $root }}
args:
  - keep-guards
  - --secret={{ include "onionbraid.name" $root }}-guards
  - --namespace={{ $root.Release.Namespace }}
  - --pod=$(POD_NAME)
  - --tor-data=/run/tor/data
  {{- if eq (last .) "restore" }}
  - --restore
  {{- end }}
  - --verbosity={{ $root.Values.logLevel }}
  - --log-format={{ $root.Values.logFormat }}
env:
  - name: POD_NAME
    valueFrom:
      fieldRef: {fieldPath: metadata.name}
{{ include "onionbraid.containerSettings" $root }}
resources: {{- toYaml $root.Values.resources | nindent 2 }}
volumeMounts:
  - {name: tor, mountPath: /run/tor, readOnly: {{ eq (last .) "keep" }}}
  - {name: guards-token, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
{{- end }}

{{/* What Kubernetes would mount into every container, so that a daemon which needs no token still gets none. */}}
{{- define "onionbraid.guardsTokenVolume" -}}
- name: guards-token
  projected:
    sources:
      - serviceAccountToken: {path: token}
      - configMap:
          name: kube-root-ca.crt
          items: [{key: ca.crt, path: ca.crt}]
      - downwardAPI:
          items:
            - {path: namespace, fieldRef: {fieldPath: metadata.namespace}}
{{- end }}
