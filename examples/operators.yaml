# One manifest of each operator's kind that `weir plan` knows, and a node to plan them on:
#   weir plan -f examples/operators.yaml
apiVersion: v1
kind: Node
metadata: {name: large}
status:
  allocatable: {cpu: 128, memory: 1Ti, nvidia.com/gpu: 32, pods: 110}
---
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata: {name: shards}
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            spec:
              schedulerName: weir
              containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata: {name: serve}
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        schedulerName: weir
        containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: torch}
spec:
  runPolicy:
    schedulingPolicy: {minAvailable: 4}
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          schedulerName: weir
          containers: [{name: pytorch, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
    Worker:
      replicas: 3
      template:
        spec:
          schedulerName: weir
          containers: [{name: pytorch, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata: {name: mpi}
spec:
  runPolicy:
    schedulingPolicy: {}
  mpiReplicaSpecs:
    Launcher:
      template:
        spec:
          schedulerName: weir
          containers: [{name: main, image: busybox, resources: {requests: {cpu: 1}}}]
    Worker:
      replicas: 2
      template:
        spec:
          schedulerName: weir
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 2}}}]
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: ray
  labels: {ray.io/gang-scheduling-enabled: "true"}
spec:
  entrypoint: python train.py
  submissionMode: SidecarMode
  rayClusterSpec:
    headGroupSpec:
      template:
        spec:
          schedulerName: weir
          containers: [{name: ray, image: busybox, resources: {requests: {cpu: 2}}}]
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 2
        maxReplicas: 4
        numOfHosts: 2
        template:
          spec:
            schedulerName: weir
            containers: [{name: ray, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
---
apiVersion: sparkoperator.k8s.io/v1beta2
kind: SparkApplication
metadata: {name: etl}
spec:
  type: Python
  mode: cluster
  sparkVersion: 4.0.0
  image: spark
  mainApplicationFile: local:///etl.py
  batchScheduler: weir
  driver: {cores: 1, memory: 512m}
  executor:
    instances: 2
    cores: 4
    coreRequest: 3500m
    memory: 10g
    gpu: {name: nvidia.com/gpu, quantity: 1}
---
apiVersion: batch.volcano.sh/v1alpha1
kind: Job
metadata: {name: tasks}
spec:
  schedulerName: weir
  tasks:
    - name: master
      replicas: 1
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {requests: {cpu: 1}}}]
    - name: worker
      replicas: 2
      template:
        spec:
          containers: [{name: main, image: busybox, resources: {limits: {nvidia.com/gpu: 1}}}]
