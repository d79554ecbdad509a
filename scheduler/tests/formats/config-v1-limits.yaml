version: 1
queues:
  - name: batch
    defaultRuntime: 1h
    maxRuntime: 2d
    restartable: true
reservations:
  - name: firmware
    nodeSelector: {rack: r7}
    from: 2027-01-09T08:00:00Z
    to: 2027-01-09T13:00:00+01:00
    queue: batch
