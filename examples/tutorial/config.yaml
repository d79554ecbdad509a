version: 1
queues:
  - name: speech
    guarantee: {nvidia.com/gpu: 8}
  - name: vision
    guarantee: {nvidia.com/gpu: 8}
holds:
  after: 0s # By default, a job waits at least 30 seconds before room is held for it.
