# Build the image from cmd/blobbus/deploy/Containerfile, and name it here.
image:
  repository: blobbus
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

nats:
  # Your own NATS, such as nats://nats:4222. If this is empty, the chart runs a
  # StatefulSet with a nats-server in each pod.
  url: ""
  # How to log in to your own NATS. The type is token, password, creds or nkey.
  # The Secret has a key of that name, and for password also the key "user".
  login:
    type: ""
    secret: ""

tls:
  # A Secret with ca.crt, tls.crt and tls.key, as cert-manager writes it. The
  # StatefulSet serves NATS with it. For your own NATS, ca.crt is enough.
  secret: ""
  # Show tls.crt to your own NATS.
  clientCertificate: false

# A Secret with the key http-token, and for the StatefulSet also token and
# cluster-token. If this is empty, the chart makes one and keeps it across
# upgrades. Tools that only render the chart, such as Argo CD, need your own.
existingSecret: ""

# The Blobbus namespace, which is not the Kubernetes one.
namespace: blobbus

serve:
  # By default 3 for the StatefulSet, and 2 on your own NATS.
  replicas: null
  # Any flags of "blobbus serve", such as local-quota: 30 GB.
  config: {}
  # More host names of the console, such as that of your Ingress.
  hosts: []
  # The volume of each pod of the StatefulSet.
  storage:
    size: 100Gi
    className: ""
  resources:
    requests:
      cpu: 500m
      memory: 1Gi
  env: []
  podAnnotations: {}
  # The default lets no two pods of the StatefulSet share a node.
  affinity: {}
  nodeSelector: {}
  tolerations: []
  disruptionBudget: true

# A worker on each node. It runs as root to read the logs of every container there,
# and serves them to whoever may read logs through NATS or the console.
worker:
  enabled: false
  # Its own login on your NATS; by default nats.login.
  login:
    type: ""
    secret: ""
  # More flags of "blobbus worker".
  config: {}
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  nodeSelector: {}
  tolerations:
    - operator: Exists

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Labels by which your Prometheus selects the first two.
  labels: {}
