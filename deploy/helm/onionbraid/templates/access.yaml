apiVersion: v1
kind: ServiceAccount
{{ include "onionbraid.metadata" (list . "" dict) }}
automountServiceAccountToken: false
{{- with .Values.backends.onionBalancedService }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
{{ include "onionbraid.metadata" (list $ "" dict) }}
rules:
  - apiGroups: [tor.k8s.torproject.org]
    resources: [onionbalancedservices]
    resourceNames: [{{ quote . }}]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  {{- with $.Values.statusConfigMap }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [{{ quote . }}]
    verbs: [create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
{{ include "onionbraid.metadata" (list $ "" dict) }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "onionbraid.name" $ }}
subjects:
  - kind: ServiceAccount
    name: {{ include "onionbraid.name" $ }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
