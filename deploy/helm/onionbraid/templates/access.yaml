{{- /* Takes `root`, `kind`, `name` and `rules`, and may take another `namespace` than the release's. */}}
{{- define "onionbraid.grant" }}
{{- $metadata := include "onionbraid.metadata" (dict "root" .root "name" .name "namespace" .namespace "isClusterWide" (eq .kind "ClusterRole")) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}
{{ $metadata }}
rules: {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ .kind }}Binding
{{ $metadata }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ .kind }}
  name: {{ quote .name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "onionbraid.serviceAccount" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "onionbraid.rulesInOwnNamespace" }}
{{- $mode := include "onionbraid.mode" . }}
{{- if eq $mode "controller" }}
- apiGroups: [""]
  resources: [secrets]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [list, watch, create, patch, delete]
- apiGroups: [apps]
  resources: [deployments/scale]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, deletecollection]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [onionbraid-controller]
  verbs: [get, update]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "onionbraid.name" . }}-controller]
  verbs: [get]
{{- else if eq $mode "object" }}
- apiGroups: [tor.k8s.torproject.org]
  resources: [onionbalancedservices]
  resourceNames: [{{ quote .Values.backends.onionBalancedService }}]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- with .Values.statusConfigMap }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ quote . }}]
  verbs: [create, patch]
{{- end }}
{{- else if (.Values.backends.own).service }}
- apiGroups: [discovery.k8s.io]
  resources: [endpointslices]
  verbs: [list, watch]
{{- end }}
{{- end }}

{{- define "onionbraid.rulesForServices" }}
- apiGroups: [""]
  resources: [services]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [services/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
{{- end }}

{{- $mode := include "onionbraid.mode" . }}
{{- if $mode }}
{{- $name := include "onionbraid.name" . }}
{{- $account := .Values.serviceAccount | default (dict "create" true) }}
{{- if $account.create }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "onionbraid.metadata" (dict "root" . "name" (include "onionbraid.serviceAccount" .) "annotations" $account.annotations) }}
automountServiceAccountToken: false
{{- end }}

{{- with include "onionbraid.rulesInOwnNamespace" . }}
{{- include "onionbraid.grant" (dict "root" $ "kind" "Role" "name" $name "rules" .) }}
{{- end }}

{{- if eq $mode "controller" }}
{{- /* Releases of one name may stand in several namespaces. */}}
{{- $unique := printf "%s.%s" $name .Release.Namespace }}
{{- $rules := include "onionbraid.rulesForServices" . }}
{{- range .Values.controller.namespaces }}
{{- include "onionbraid.grant" (dict "root" $ "kind" "Role" "name" $unique "namespace" . "rules" $rules) }}
{{- else }}
{{- include "onionbraid.grant" (dict "root" $ "kind" "ClusterRole" "name" $unique "rules" $rules) }}
{{- end }}
{{- end }}
{{- end }}
