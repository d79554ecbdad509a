version: 1
strategy: spread
resourceWeights:
  cpu: 1
  nvidia.com/gpu: 3
