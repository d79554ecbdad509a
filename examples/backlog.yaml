# Two GPU nodes and a backlog that fills them exactly.
#
# Taken one at a time, the two `eval` pods may go anywhere. They take GPUs of the A100 node, and
# `train`, which needs all eight, is stranded. weir sees the whole backlog and places all three.
apiVersion: v1
kind: Node
metadata:
  name: a100
  labels: {gpu: a100}
status:
  allocatable: {cpu: "96", memory: 768Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: t4
  labels: {gpu: t4}
status:
  allocatable: {cpu: "16", memory: 64Gi, pods: "110", nvidia.com/gpu: "2"}
---
apiVersion: v1
kind: Pod
metadata: {name: eval-1}
spec:
  schedulerName: weir
  containers:
    - name: main
      image: busybox
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: eval-2}
spec:
  schedulerName: weir
  containers:
    - name: main
      image: busybox
      resources:
        limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
---
apiVersion: v1
kind: Pod
metadata: {name: train}
spec:
  schedulerName: weir
  nodeSelector: {gpu: a100}
  containers:
    - name: main
      image: busybox
      resources:
        limits: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8"}
