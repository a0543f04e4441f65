{{- /* Combinations of values that make no sense. It makes no object. */}}
{{- $mode := include "onionbraid.mode" . }}
{{- $backends := .Values.backends }}
{{- $own := $backends.own | default dict }}
{{- $fillsConfig := or $backends.list $backends.existingConfigMap $own.service .Values.settings .Values.refreshInterval }}
{{- $persistence := .Values.persistence | default dict }}
{{- $name := include "onionbraid.name" . }}
{{- $wasController := and .Release.IsUpgrade (lookup "v1" "ConfigMap" .Release.Namespace (print $name "-controller")) }}

{{- if eq $mode "controller" }}
{{- if or $fillsConfig $own.frontend $backends.onionBalancedService .Values.statusConfigMap }}
{{- fail "backends and settings need key.existingSecret; to install the controller, remove them" }}
{{- end }}
{{- $installed := and .Release.IsUpgrade (or (lookup "apps/v1" "Deployment" .Release.Namespace $name) (lookup "apps/v1" "StatefulSet" .Release.Namespace $name)) }}
{{- if and $installed (not $wasController) }}
{{- fail "this release balances a key's address, and without key.existingSecret the controller would replace it; give your values again, or uninstall it first" }}
{{- end }}
{{- if not (or .Values.controller.namespaces .Values.controller.allNamespaces) }}
{{- if dig "data" "namespaces" "" (lookup "v1" "ConfigMap" .Release.Namespace (print $name "-controller")) }}
{{- fail "this upgrade would let every namespace have onion addresses; give your values again, or set controller.allNamespaces" }}
{{- else if not (lookup "v1" "Namespace" "" "kube-system") }}
{{- /* Under `helm template` every lookup finds nothing, so a forgotten value looks like a first install. */}}
{{- fail "these values would let every namespace have onion addresses, and the chart cannot see what is installed; give controller.namespaces, or set controller.allNamespaces" }}
{{- end }}
{{- else if and .Values.controller.namespaces .Values.controller.allNamespaces }}
{{- fail "give controller.namespaces or controller.allNamespaces, and not both" }}
{{- end }}
{{- else if and $mode $wasController }}
{{- fail "this release is the controller, and with key.existingSecret its Services would lose their backends; install the balancer under another name" }}
{{- else if $mode }}
{{- if and (eq $mode "object") $fillsConfig }}
{{- fail "with backends.onionBalancedService, backends and settings come from that object; remove the others" }}
{{- else if and .Values.statusConfigMap (ne $mode "object") }}
{{- fail "statusConfigMap needs backends.onionBalancedService" }}
{{- else if or (.Values.controller).namespaces (.Values.controller).backendTemplate (.Values.controller).backendTorrc }}
{{- fail "with key.existingSecret the release is not the controller; remove that, or the values under `controller`" }}
{{- else if and $own.service (not $own.leaveTimeoutSeconds) }}
{{- fail "backends.own lacks its defaults; use --reset-then-reuse-values in place of --reuse-values" }}
{{- else if and $own.service (not $own.frontend) }}
{{- fail "backends.own.service needs backends.own.frontend, the onion address of the key" }}
{{- else if and $own.frontend (not $own.service) }}
{{- fail "backends.own.frontend needs backends.own.service, the Service to forward to" }}
{{- else if and $own.service (hasKey .Values.settings "discover") }}
{{- fail "backends.own sets `discover` itself; remove settings.discover" }}
{{- else if and $own.service (lt (int $own.leaveTimeoutSeconds) (add $own.leaveGraceSeconds 5)) }}
{{- fail "backends.own.leaveTimeoutSeconds must be at least 5 more than leaveGraceSeconds" }}
{{- end }}
{{- end }}

{{- $hasBackends := or $backends.list $backends.existingConfigMap $own.service (.Values.settings).discover }}
{{- if and .Release.IsUpgrade (eq $mode "config") (not $hasBackends) }}
{{- $installed := lookup "v1" "ConfigMap" .Release.Namespace $name }}
{{- range (dig "data" "config.yaml" "" $installed | fromYaml).services }}
{{- if or .instances .discover (index . "instances-from") }}
{{- fail "this upgrade would remove every backend, and take the site off the network; give backends.list, backends.existingConfigMap or backends.own again, or uninstall the release" }}
{{- end }}
{{- end }}
{{- end }}

{{- if and $mode $persistence.enabled }}
{{- if (.Values.tor.external).host }}
{{- fail "persistence is for the pod's own tor; remove it, or tor.external" }}
{{- else if and $persistence.existingClaim (gt (int .Values.replicaCount) 1) }}
{{- fail "two tors cannot share persistence.existingClaim; remove it, and each replica gets a claim" }}
{{- end }}
{{- end }}
