# Each alert is silent while all is well, and fires in the trouble after that.
rule_files: [chart/files/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'weir_leader', values: 1x10 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirHasNoLeader, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirHasNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No weir replica is scheduling.
  - interval: 1m
    input_series:
      - {series: 'weir_binds_total{outcome="bound"}', values: 0+60x40}
      - {series: 'weir_binds_total{outcome="refused"}', values: 0x10 0+60x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirBindsFail, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirBindsFail
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: More than a tenth of weir's binds fail or are deferred.
  - interval: 1m
    input_series:
      - {series: 'weir_config_valid', values: 1x10 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirConfigRefused, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirConfigRefused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: weir refuses its config file. It runs on the last good one, and would not start again.
  - interval: 1m
    input_series:
      - {series: 'weir_round_duration_seconds_count', values: 0+2x40}
      - {series: 'weir_round_duration_seconds_sum', values: 0+1x10 11+40x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirRoundsAreSlow, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirRoundsAreSlow
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: weir's rounds take more than 5 s on average.
  - interval: 1m
    input_series:
      - {series: 'weir_gangs{state="incomplete"}', values: 0x10 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirGangIncomplete, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirGangIncomplete
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A gang holds nodes with too few pods to work.
  - interval: 1m
    input_series:
      - {series: 'weir_avoided_nodes', values: 0x10 2x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirAvoidsNodes, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirAvoidsNodes
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: weir avoids nodes whose kubelets reject pods.
  - interval: 1m
    input_series:
      - {series: 'weir_pod_deletions_total{outcome="failed"}', values: 0x10 0+1x29}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirCannotEvict, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirCannotEvict
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: weir cannot delete the pods that it preempts or releases.
  - interval: 1m
    input_series:
      - {series: 'weir_waiting_pods{reason="InvalidQueue"}', values: 0x10 3x30}
      - {series: 'weir_waiting_pods{reason="Unschedulable"}', values: 50x40}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirPodsAreMisconfigured, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirPodsAreMisconfigured
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Pods wait for a mistake that no free node will mend.
  - interval: 1m
    input_series:
      - {series: 'weir_unreadable_history_shards', values: 0x10 1x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirHistoryUnreadable, exp_alerts: []}
      - eval_time: 39m
        alertname: WeirHistoryUnreadable
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Part of the node history is damaged or from a newer weir, and is not saved.
  - interval: 1m
    input_series:
      - {series: 'weir_api_server_reachable', values: 1x10 0x30}
    alert_rule_test:
      - {eval_time: 10m, alertname: WeirHasLostTheApiServer, exp_alerts: []}
      - eval_time: 12m
        alertname: WeirHasLostTheApiServer
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A weir replica has lost the API server.
  # A deep backlog is no trouble while pods start, and neither is that of kube-scheduler, whose metric has the same name.
  - interval: 1m
    input_series:
      - {series: 'weir_leader{instance="weir"}', values: 1x300}
      - {series: 'scheduler_pending_pods{instance="weir",queue="unschedulable"}', values: 50x180 0x120}
      - {series: 'scheduler_pending_pods{instance="other",queue="unschedulable"}', values: 50x300}
      - {series: 'weir_binds_total{outcome="bound"}', values: 0+1x100 100x200}
    alert_rule_test:
      - {eval_time: 100m, alertname: WeirBacklogIsStuck, exp_alerts: []}
      - eval_time: 170m
        alertname: WeirBacklogIsStuck
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Pods wait, and weir has bound none for an hour.
      - {eval_time: 290m, alertname: WeirBacklogIsStuck, exp_alerts: []}
