groups:
  - name: weir
    rules:
      - alert: WeirHasNoLeader
        expr: absent(weir_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No weir replica is scheduling.
      - alert: WeirHasLostTheApiServer
        expr: min(weir_api_server_reachable) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A weir replica has lost the API server.
      - alert: WeirBacklogIsStuck
        expr: sum(scheduler_pending_pods{queue!="gated"} and on (instance) weir_leader == 1) > 0 and sum(increase(weir_binds_total{outcome="bound"}[5m])) == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Pods wait, and weir has bound none for an hour.
      - alert: WeirBindsFail
        expr: sum(rate(weir_binds_total{outcome!~"bound|conflict"}[5m])) > 0.1 * sum(rate(weir_binds_total[5m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: More than a tenth of weir's binds fail or are deferred.
      - alert: WeirConfigRefused
        expr: min(weir_config_valid) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: weir refuses its config file. It runs on the last good one, and would not start again.
      - alert: WeirRoundsAreSlow
        expr: sum(rate(weir_round_duration_seconds_sum[5m])) > 5 * sum(rate(weir_round_duration_seconds_count[5m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: weir's rounds take more than 5 s on average.
      - alert: WeirGangIncomplete
        expr: max(weir_gangs{state="incomplete"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A gang holds nodes with too few pods to work.
      - alert: WeirAvoidsNodes
        expr: max(weir_avoided_nodes) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: weir avoids nodes whose kubelets reject pods.
      - alert: WeirCannotEvict
        expr: sum(increase(weir_pod_deletions_total{outcome="failed"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: weir cannot delete the pods that it preempts or releases.
      - alert: WeirPodsAreMisconfigured
        expr: sum(weir_waiting_pods{reason=~"InvalidQueue|InvalidAnnotation|Unsupported|SchedulerError"}) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Pods wait for a mistake that no free node will mend.
      - alert: WeirHistoryUnreadable
        expr: max(weir_unreadable_history_shards) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: Part of the node history is damaged or from a newer weir, and is not saved.
