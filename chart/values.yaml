image:
  repository: ghcr.io/driftlog/driftlog
  # The chart's appVersion by default.
  tag: ""
  # Such as sha256:…. It wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent

# As [{name: …}]. Jobs use them too, so they must exist in every watched namespace.
imagePullSecrets: []

# The namespaces whose TalosClusters are managed, besides the release's own.
watchNamespaces: []

ownCluster:
  # The name of the TalosCluster, in the release's namespace, that stands for the cluster that the operator runs in.
  # Only that one gets the operator's own access: os:admin from Talos, and the right to drain nodes.
  name: ""
  # More rules for its ClusterRole: `list` on what gates read, and what applyManifests writes.
  extraRules: []

hooks:
  # The ServiceAccounts that a hook's Job may run as. Whoever can write a TalosCluster can then use them.
  serviceAccounts: []

webhook:
  # A Secret in the release's namespace whose key `url` is sent the notices.
  secretName: ""
  # json, slack, discord or ntfy.
  format: json
  # Only these notices, such as [needsPerson, approval]. By default all but backup.
  events: []

# With debug, the operator and its Jobs print a line for each call to Talos and Kubernetes.
logLevel: info

# The volume for the log.
persistence:
  size: 1Gi
  storageClassName: ""

metrics:
  # Also the port of the probes.
  port: 8080
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap with the Grafana dashboard. Grafana's sidecar looks for this label.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

resources:
  requests: {cpu: 10m, memory: 32Mi}
  limits: {memory: 256Mi}

# For the operator's container. For a private CA, mount it and set SSL_CERT_FILE. For a proxy to S3 or the webhook, set HTTPS_PROXY.
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
affinity: {}
# The cordon is always tolerated as well.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
