# Thirty pods of one GPU each. The playground has 24 GPUs, so six wait until others finish.
apiVersion: batch/v1
kind: Job
metadata:
  generateName: sweep-
spec:
  completions: 30
  parallelism: 30
  podFailurePolicy: # A preempted pod does not use up the Job's retries.
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      annotations:
        simulated/runs-for: "30" # Seconds. Only the playground's kubelet reads this.
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "30"]
          resources:
            limits: {cpu: "2", memory: 8Gi, nvidia.com/gpu: "1"}
