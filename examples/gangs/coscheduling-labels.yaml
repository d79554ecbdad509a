# The older form of scheduler-plugins, which needs no CRD.
apiVersion: batch/v1
kind: Job
metadata:
  name: coscheduling-labels
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: coscheduling-labels
        pod-group.scheduling.sigs.k8s.io/name: coscheduling-labels
        pod-group.scheduling.sigs.k8s.io/min-available: "4"
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
