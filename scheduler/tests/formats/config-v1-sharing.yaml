version: 1
gangs:
  mendTimeout: 5m
  release: all
  topologyLevels: [example.com/block]
  allVolcanoGroups: true
holds:
  enabled: false
  after: 90
  lapseAfter: 1h
  furtherPercent: 10
  backfill: false
usageHalfLife: 7d
queues:
  - name: research
    weight: 2.5
    namespaces: [vision, speech]
    guarantee: {nvidia.com/gpu: 16}
    cap: {nvidia.com/gpu: 32, cpu: 500m}
    models:
      - nodeLabel: nvidia.com/gpu.product=A100
        guarantee: {nvidia.com/gpu: 8}
        cap: {nvidia.com/gpu: 8}
    queues:
      - name: vision
  - name: etl
preemption:
  enabled: false
  foreignPods: true
  minimumRuntime: 10m
  perMinute: 6
