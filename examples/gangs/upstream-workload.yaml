# Kubernetes 1.35 with the GenericWorkload gate.
apiVersion: scheduling.k8s.io/v1alpha1
kind: Workload
metadata:
  name: upstream-workload
spec:
  podGroups:
    - name: workers
      policy:
        gang: {minCount: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: upstream-workload
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: upstream-workload
    spec:
      schedulerName: weir
      workloadRef: {name: upstream-workload, podGroup: workers}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
