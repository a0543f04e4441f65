# With `key.existingSecret`, the release balances that key's one address. Without it, the release is the controller,
# which gives an address to each Service that asks for one. README.md has an example of each.

# For a parent chart. If it is false, nothing is installed.
enabled: true
nameOverride: ""
fullnameOverride: ""

# Of the balancer or the controller. Every replica publishes.
replicaCount: 1

image:
  # No image is published, so build it and name your own registry here.
  repository: onionbraid
  # Defaults to the chart's appVersion. It may end in @sha256:...
  tag: ""
  digest: ""
  # Defaults to IfNotPresent, but to Never for the bare name `onionbraid`, which anybody could own in a public registry.
  pullPolicy: ""
# The image with both onionbraid and tor, for backends and for `helm test`.
backendImage:
  # Default to image.repository, and to image.tag followed by -tor.
  repository: ""
  tag: ""
  digest: ""
  pullPolicy: ""
imagePullSecrets: []

# Only without `key.existingSecret`.
controller:
  # The namespaces whose Services it serves, and the only ones where it has rights. They must exist. Empty means all.
  namespaces: []
  # An upgrade that empties that list is refused unless this is true. So is an empty list under `helm template`.
  allNamespaces: false
  # 0 means no limit.
  maxServices: 0
  maxServicesPerNamespace: 0
  maxKeysPerNamespace: 0
  # For a new Service. After that, use `kubectl scale` or an autoscaler.
  initialBackends: 2
  # Further torrc lines for every backend. A change rolls them.
  backendTorrc: ""
  # For the backends' pods: labels, annotations, resources, priorityClassName, affinity, tolerations, nodeSelector,
  # topologySpreadConstraints, schedulerName, runtimeClassName and podSecurityContext. A change rolls them.
  backendTemplate: {}

key:
  # The whole Secret is mounted at /run/onionbalance/key.
  existingSecret: ""
  # The entry that holds the key or a delegation.
  file: privateKeyFile

# Give any of `own`, `list` and `existingConfigMap`, or none yet; or else `onionBalancedService`.
backends:
  # As `instances` in the config file. A change needs no restart.
  list: []
  # Each entry of this ConfigMap is a backend list. It must exist, and may be empty.
  existingConfigMap: ""
  # Its name, in the release's namespace. Settings then come from its annotation onionbraid/config.
  onionBalancedService: ""
  # Backends that the chart runs.
  own:
    # The Service that they forward to: NAME in the release's namespace, or NAME.NAMESPACE.
    service: ""
    # The key's onion address. Backends never see the key, so they must be told.
    frontend: ""
    # `port` is what visitors use. `servicePort` is the Service's, and defaults to the same.
    ports:
      - port: 80
    clusterDomain: cluster.local
    # Unset, it starts at 1 and belongs to `kubectl scale` or an autoscaler. Set, each upgrade puts it back.
    replicas: null
    # Further torrc lines. A change rolls the backends.
    torrc: ""
    # A Secret with the entry join.secret. By default the chart makes one, which needs `helm install` or `helm upgrade`:
    # `helm template` cannot see the one that is there, and makes a new one each time.
    existingJoinSecret: ""
    # The longest that a pod takes to leave, and how long it serves once the HSDirs no longer list it.
    leaveTimeoutSeconds: 110
    leaveGraceSeconds: 15
    # How long a new pod is published before a rollout lets an old one go.
    minReadySeconds: 10
    resources:
      requests: {cpu: 20m, memory: 192Mi}
      limits: {memory: 512Mi}
    podLabels: {}
    podAnnotations: {}
    priorityClassName: ""
    schedulerName: ""
    runtimeClassName: ""
    affinity: {}
    nodeSelector: {}
    tolerations: []
    # By default they prefer different nodes.
    topologySpreadConstraints: []

# Further keys of the service block. Not with onionBalancedService. Paths start from the key's Secret. Give listed
# backends a health check, or a dead one goes on getting visitors. For a web server on port 80:
#   settings:
#     health-check: {path: /}
settings: {}
refreshInterval: ""
# A ConfigMap for the daemon to keep. Only with onionBalancedService.
statusConfigMap: ""

# Before an upgrade, a Job runs `onionbraid check` on the new config. If that fails, nothing is changed.
configCheck:
  enabled: true

logLevel: info
logFormat: text
# For the daemon, and for each of the containers that keep tor's guards.
resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 128Mi}

# The tor of the balancer or the controller.
tor:
  # Any image with `tor` on its PATH.
  image:
    # Default to image.repository, and to image.tag followed by -tor.
    repository: ""
    tag: ""
    digest: ""
    pullPolicy: ""
  # Further torrc lines. A change rolls the pod.
  extraConfig: ""
  resources:
    requests: {cpu: 20m, memory: 192Mi}
    limits: {memory: 512Mi}
  extraEnv: []
  extraVolumeMounts: []
  # With `host`, the pod has no tor, and uses that control port. The connection is not encrypted.
  external:
    host: ""
    port: 9051
    # A Secret with the control password in the entry `password`.
    existingPasswordSecret: ""

# Keeps all of tor's data, so that a new pod starts sooner. The pods then form a StatefulSet, with a claim for each.
# Without it, only tor's guards are kept, in a Secret.
persistence:
  enabled: false
  size: 1Gi
  # Empty means the cluster's default.
  storageClass: ""
  # For one replica, in place of the StatefulSet.
  existingClaim: ""

serviceAccount:
  create: true
  # Defaults to the release's full name, or to `default` if none is created. It gets the release's rights, such as those
  # on the Secrets with tor's guards, so name one that no other pod uses.
  name: ""
  annotations: {}

# For the balancer and for own backends, each.
podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

networkPolicy:
  enabled: true
  # Who may reach port 9036. The default is the pods of this namespace.
  metricsFrom:
    - podSelector: {}

# A Service for port 9036, which `helm test` needs too.
metricsService:
  enabled: true
  labels: {}
  annotations: {}

# These two need the Prometheus operator.
podMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# For every pod of the chart. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1001
  runAsGroup: 1001
  fsGroup: 1001
  # Otherwise each start opens tor's private files to the group.
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

# On every object.
labels: {}
annotations: {}

# The rest is for the pod of the balancer or the controller.
podLabels: {}
podAnnotations: {}

extraArgs: []
extraEnv: []
extraEnvFrom: []
extraVolumes: []
extraVolumeMounts: []
extraContainers: []
extraInitContainers: []

priorityClassName: ""
schedulerName: ""
runtimeClassName: ""
affinity: {}
nodeSelector: {}
tolerations: []
topologySpreadConstraints: []
