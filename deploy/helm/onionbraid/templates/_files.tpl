{{/* The files that the main pod reads. */}}

{{- define "onionbraid.torrc" -}}
DataDirectory /run/tor/data
SocksPort 0
ControlPort 127.0.0.1:9051
CookieAuthentication 1
CookieAuthFile /run/tor/cookie
{{ .Values.tor.extraConfig }}
{{- end }}

{{/*
Takes a mapping and one of its keys, and makes that path start from the key's Secret. The daemon would start from
the config's folder, which holds nothing else. A path that leads out of that folder is left as it is.
*/}}
{{- define "onionbraid.resolvePath" -}}
{{- $path := get (first .) (last .) -}}
{{- if and $path (kindIs "string" $path) (not (isAbs $path)) (not (hasPrefix "../" $path)) -}}
{{- $_ := set (first .) (last .) (printf "/run/onionbalance/key/%s" $path | clean) -}}
{{- end -}}
{{- end }}

{{/* Takes the root and further keys for the service block. */}}
{{- define "onionbraid.config" -}}
{{- $values := (first .).Values -}}
{{- $instances := deepCopy ($values.backends.list | default list) -}}
{{- range $instances }}
{{- if kindIs "map" . }}{{ include "onionbraid.resolvePath" (list . "client-key") }}{{ end }}
{{- end -}}
{{- $service := deepCopy ($values.settings | default dict) -}}
{{- include "onionbraid.resolvePath" (list $service "authorized-clients") -}}
{{- $_ := set $service "key" (printf "/run/onionbalance/key/%s" $values.key.file) -}}
{{- $_ := set $service "instances" $instances -}}
{{- if $values.backends.existingConfigMap }}
{{- $_ := set $service "instances-from" "/etc/onionbraid/backends" }}
{{- end -}}
{{- $config := dict "status-socket-location" "/run/onionbalance/control" "services" (list (merge $service (last .))) -}}
{{- with $values.refreshInterval }}
{{- $_ := set $config "refresh-interval" . }}
{{- end -}}
{{- toYaml $config -}}
{{- end }}

{{- define "onionbraid.backendTemplate" -}}
{{- $image := include "onionbraid.imageWithTor" (list . .Values.backendImage) | fromYaml -}}
{{- $defaults := dict "imagePullPolicy" $image.imagePullPolicy "imagePullSecrets" .Values.imagePullSecrets -}}
{{- merge (deepCopy .Values.controller.backendTemplate) $defaults | toYaml -}}
{{- end }}
