image:
  # Build it from the Dockerfile and push it where your nodes can pull it.
  repository: weir
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

replicas: 2

# The first one also names the lease and the stored state, so keep it across upgrades.
schedulerNames: [weir]

# The config file. A change takes effect without a restart.
config:
  version: 1

# text or json
logFormat: text

extraArgs: []

resources:
  requests:
    cpu: 500m
    memory: 512Mi

# The scheduler must not be preempted by the jobs that it places.
priorityClassName: system-cluster-critical
nodeSelector: {}
tolerations: []

# Gives the lease a lane of its own in the API server, so that binds never delay a renewal.
flowSchema:
  enabled: true

# Gives weir the pods of the namespaces that have the label weir/scheduler-name, with the first of the scheduler
# names as its value. It needs MutatingAdmissionPolicy, which Kubernetes 1.34 and 1.35 serve only when told to.
adoption:
  enabled: false

# These two need the Prometheus Operator's CRDs.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
