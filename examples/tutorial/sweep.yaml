# Two pods that together ask for just what their team is guaranteed.
apiVersion: batch/v1
kind: Job
metadata:
  name: sweep
  namespace: vision
spec:
  parallelism: 2
  completions: 2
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
            limits: {nvidia.com/gpu: 4}
