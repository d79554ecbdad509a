# A label and a minimum group any pods, here those of two Jobs.
apiVersion: batch/v1
kind: Job
metadata:
  name: label-servers
spec:
  parallelism: 1
  completions: 1
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: label-servers
        weir/gang: label
      annotations:
        weir/gang-minimum: "4"
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: label
spec:
  parallelism: 3
  completions: 3
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: label
        weir/gang: label
      annotations:
        weir/gang-minimum: "4"
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
