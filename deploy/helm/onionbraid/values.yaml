# Replicas need no coordination.
replicaCount: 1

image:
  repository: onionbraid
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

key:
  # Required. The whole Secret is mounted at /run/onionbalance/key.
  existingSecret: ""
  # The entry that holds the key or a delegation.
  file: privateKeyFile

# Give `list`, `existingConfigMap` or both; or else `onionBalancedService`. Changes need no restart.
backends:
  # As `instances` in the config file.
  list: []
  # Each entry of this ConfigMap is a backend list.
  existingConfigMap: ""
  # Its name, in the release's namespace. Settings then come from its annotation onionbraid/config.
  onionBalancedService: ""

# Further keys of the service block. Not with onionBalancedService. Give a health check, or a dead backend goes on
# getting visitors. For a web server on port 80:
#   settings:
#     health-check: {path: /}
settings: {}
refreshInterval: ""
# A ConfigMap for the daemon to keep. Only with onionBalancedService.
statusConfigMap: ""

logLevel: info
logFormat: text
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}

tor:
  # Any image with `tor` on its PATH.
  image:
    # Default to image.repository, and to image.tag followed by -tor.
    repository: ""
    tag: ""
    pullPolicy: IfNotPresent
  # Further torrc lines. A change rolls the pod.
  extraConfig: ""
  resources:
    requests: {cpu: 20m, memory: 192Mi}
    limits: {memory: 512Mi}

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may reach port 9036. The default is the pods of this namespace.
  metricsFrom:
    - podSelector: {}

podMonitor:
  enabled: false
  labels: {}

# On every object.
labels: {}
annotations: {}
podLabels: {}
podAnnotations: {}

priorityClassName: ""
schedulerName: ""
runtimeClassName: ""
affinity: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
