# A gang: three pods of eight GPUs that start together or not at all.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: speech
  annotations: {weir/gang-minimum: all}
spec:
  parallelism: 3
  completions: 3
  podFailurePolicy: # A preempted pod does not use up the Job's retries.
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      annotations: {weir/runtime: 1h}
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "3000"]
          resources:
            limits: {nvidia.com/gpu: 8}
