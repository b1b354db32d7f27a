# Required: image.repository, publicUrl, bucket.url and secretName.

image:
  # Where you pushed the image of `make container-image`.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

# Where clients reach the API, such as https://forkyard.example.com.
publicUrl: ""
# Previews are subdomains of this, such as https://example-previews.com.
previewUrl: ""

# A Secret with the keys `database-url` and `cluster-key`.
secretName: ""

bucket:
  # s3://BUCKET or s3://BUCKET/PREFIX.
  url: ""
  # The S3 server, if it is not Amazon's.
  endpoint: ""
  region: ""
  # A Secret with the keys AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
  secretName: ""

# More flags of `forkyard serve`, such as `max-vcpus: 8` or `egress-allow: [10.20.0.0/16]`.
settings: {}

# Unused with autoscaling.
replicas: 3

autoscaling:
  # It needs an adapter that serves forkyard_node_load_percent in the custom metrics API.
  enabled: false
  minReplicas: 2
  maxReplicas: 10
  targetLoadPercent: 70

# A pod's grace period is the sum of these.
drain:
  # For load balancers to stop sending it requests.
  delaySeconds: 5
  # For its busy sandboxes to finish, before they are stopped.
  timeoutSeconds: 300
  # For their files to reach the bucket.
  uploadSeconds: 300

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# Each pod's volume, which is made and deleted with it.
data:
  # `claim`, or `emptyDir` for the machine's own disk.
  kind: claim
  # These two are for a claim. The class must give a local or block disk, not a network filesystem.
  size: 200Gi
  storageClassName: ""

# Sandboxes count towards these. A node judges its load by its memory limit, or by the machine's memory if it has none.
resources:
  requests:
    cpu: "1"
    memory: 2Gi

onePerMachine: true
# Whether a pod's first address is an IPv6 one.
ipv6: false

service:
  type: ClusterIP
  port: 7440
  annotations: {}

# For the hosts of publicUrl and previewUrl.
ingress:
  enabled: false
  className: ""
  annotations: {}
  tlsSecretName: ""
  # A wildcard certificate.
  previewTlsSecretName: ""

# Lets only the nodes reach each other's link. The two lists are of NetworkPolicy peers; an empty one admits nobody.
networkPolicy:
  enabled: false
  apiFrom: []
  metricsFrom: []

# These are passed to the pod as they are.
serviceAccountName: ""
priorityClassName: ""
nodeSelector: {}
tolerations: []
podAnnotations: {}
podLabels: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
