# Kubernetes 1.36 with the GenericWorkload gate. In 1.37 the version is v1beta1.
apiVersion: scheduling.k8s.io/v1alpha2
kind: PodGroup
metadata:
  name: upstream-podgroup
spec:
  schedulingPolicy:
    gang: {minCount: 4}
  schedulingConstraints:
    topology: [{key: topology.kubernetes.io/zone}]
---
apiVersion: batch/v1
kind: Job
metadata:
  name: upstream-podgroup
spec:
  parallelism: 4
  completions: 4
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    metadata:
      labels:
        app: upstream-podgroup
    spec:
      schedulerName: weir
      schedulingGroup: {podGroupName: upstream-podgroup}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "60"]
          resources:
            requests: {cpu: 1}
