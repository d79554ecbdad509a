# `weir plan -f examples/devices.yaml -o json` names the devices that each pod gets. In a cluster, drivers
# publish the class and the slices, and only the templates and the Jobs are yours.
apiVersion: v1
kind: Node
metadata: {name: gpu-1}
status:
  allocatable: {cpu: 32, memory: 128Gi, pods: 110}
---
apiVersion: resource.k8s.io/v1
kind: DeviceClass
metadata: {name: gpu.example.com}
spec:
  selectors:
    - cel: {expression: "device.driver == 'gpu.example.com'"}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: gpu-1}
spec:
  driver: gpu.example.com
  nodeName: gpu-1
  pool: {name: gpu-1, generation: 1, resourceSliceCount: 1}
  devices:
    - {name: gpu-0, capacity: {memory: {value: 80Gi}}}
    - {name: gpu-1, capacity: {memory: {value: 24Gi}}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: any-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.example.com}
---
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata: {name: large-gpu}
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.example.com
            selectors:
              - cel:
                  expression: device.capacity['gpu.example.com'].memory.isGreaterThan(quantity('40Gi'))
---
apiVersion: batch/v1
kind: Job
metadata: {name: eval}
spec:
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    spec:
      schedulerName: weir
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: any-gpu}]
      containers:
        - {name: main, image: busybox, command: [sleep, "30"], resources: {claims: [{name: gpu}]}}
---
apiVersion: batch/v1
kind: Job
metadata: {name: train}
spec:
  podFailurePolicy:
    rules: [{action: Ignore, onPodConditions: [{type: DisruptionTarget}]}]
  template:
    spec:
      schedulerName: weir
      restartPolicy: Never
      resourceClaims: [{name: gpu, resourceClaimTemplateName: large-gpu}]
      containers:
        - {name: main, image: busybox, command: [sleep, "30"], resources: {claims: [{name: gpu}]}}
