version: 1
queues:
  - name: research
    paused: true
    splitBy: {label: example.com/user, cap: {nvidia.com/gpu: 8}}
  - name: serving
    strategy: spread
    reclaimable: false
