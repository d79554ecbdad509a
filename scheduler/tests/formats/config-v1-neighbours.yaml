version: 1
queueLabels: [kueue.x-k8s.io/queue-name]
gangs:
  provisioningRequests: true
