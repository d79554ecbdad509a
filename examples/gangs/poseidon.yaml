# Poseidon's form: 75% of the Job's parallelism.
apiVersion: batch/v1
kind: Job
metadata:
  name: poseidon
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: poseidon
      annotations:
        firmament-gang-scheduling: "75"
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
