{{- /* The Secrets in which pods leave their tors' guards to their successors, and the rights to use them. */}}
{{- $mode := include "onionbraid.mode" . }}
{{- $name := include "onionbraid.name" . }}
{{- $secrets := list }}
{{- if include "onionbraid.keepsGuardsInSecret" . }}
{{- $secrets = append $secrets (print $name "-guards") }}
{{- end }}
{{- if and $mode (.Values.backends.own).service }}
{{- /* The balancer derives this name from that of the backends' Service. */}}
{{- $secrets = append $secrets (print (include "onionbraid.serviceName" (list . "-backend")) "-guards") }}
{{- end }}

{{- range $secrets }}
---
# The pods write its entries. It outlasts the release, as the key does.
apiVersion: v1
kind: Secret
{{ include "onionbraid.metadata" (dict "root" $ "name" . "annotations" (dict "helm.sh/resource-policy" "keep")) }}
{{- end }}

{{- $onSecrets := dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get") }}
{{- if ne $mode "controller" }}
{{- $onSecrets = merge (dict "verbs" (list "get" "patch") "resourceNames" $secrets) $onSecrets }}
{{- end }}
{{- /* A place in such a Secret is free once its pod has gone. */}}
{{- $onPods := dict "apiGroups" (list "") "resources" (list "pods") "verbs" (list "get") }}
{{- if or $secrets (eq $mode "controller") }}
{{- include "onionbraid.grant" (dict "root" . "kind" "Role" "name" (print $name "-guards") "rules" (toYaml (list $onSecrets $onPods))) }}
{{- end }}
