# Needs Volcano's PodGroup CRD. The label lets weir admit the group before it has pods.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: volcano
  labels:
    weir/managed: "true"
spec:
  minMember: 4
  minTaskMember: {worker: 4}
  minResources: {cpu: 4}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: volcano
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: volcano
      annotations:
        scheduling.k8s.io/group-name: volcano
        volcano.sh/task-spec: worker
    spec:
      schedulerName: weir
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
