# One annotation makes a Job a gang. This one stays within a zone, and says how long it runs.
apiVersion: batch/v1
kind: Job
metadata:
  name: job
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy: # A preempted pod does not use up the Job's retries.
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: job
      annotations:
        weir/gang-minimum: all
        weir/required-topology: topology.kubernetes.io/zone
        weir/runtime: 2m
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
