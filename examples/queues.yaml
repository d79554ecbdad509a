# A config for two departments: weir run --config examples/queues.yaml
version: 1
usageHalfLife: 1d
queues:
  - name: research
    weight: 2
    namespaces: [vision, speech]
    guarantee: {nvidia.com/gpu: 16}
    queues:
      - name: vision
        guarantee: {nvidia.com/gpu: 8}
      - name: speech
  - name: analytics
    namespaces: [etl]
    cap: {cpu: 400, nvidia.com/gpu: 8}
    models:
      - nodeLabel: nvidia.com/gpu.product=A100
        cap: {nvidia.com/gpu: 0}
