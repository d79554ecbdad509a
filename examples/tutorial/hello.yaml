# One pod with one GPU.
apiVersion: batch/v1
kind: Job
metadata:
  name: hello
  namespace: default
spec:
  parallelism: 1
  completions: 1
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
            limits: {nvidia.com/gpu: 1}
