# A pod that cannot start: weir explain pod/finetune -f examples/waiting.yaml
apiVersion: v1
kind: Node
metadata: {name: a100}
status:
  allocatable: {cpu: "64", memory: 512Gi, nvidia.com/gpu: "8", pods: "110"}
---
apiVersion: v1
kind: Node
metadata: {name: spot}
spec:
  taints: [{key: spot, effect: NoSchedule}]
status:
  allocatable: {cpu: "16", memory: 64Gi, nvidia.com/gpu: "1", pods: "110"}
---
apiVersion: v1
kind: Pod
metadata: {name: pretrain}
spec:
  schedulerName: weir
  nodeName: a100
  containers:
    - name: main
      image: busybox
      resources:
        limits: {cpu: "16", memory: 400Gi, nvidia.com/gpu: "4"}
---
apiVersion: v1
kind: Pod
metadata: {name: finetune}
spec:
  schedulerName: weir
  containers:
    - name: main
      image: busybox
      resources:
        limits: {cpu: "16", memory: 128Gi, nvidia.com/gpu: "4"}
