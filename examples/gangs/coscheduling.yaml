# Needs the PodGroup CRD of scheduler-plugins.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: coscheduling
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: coscheduling
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: coscheduling
        scheduling.x-k8s.io/pod-group: coscheduling
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
