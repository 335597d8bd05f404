# Run with: promtool test rules alerts_test.yml
# In each case one daemon is ill and one is well. The alert, and no other, fires for the first
# at its time, and not a minute before.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: SanitizerExporterDown
    interval: 1m
    input_series:
      - {series: 'up{job="sanitizer", daemon="ill"}', values: 0x30}
      - {series: 'up{job="sanitizer", daemon="well"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 4m, expr: &firing 'count by (alertname, daemon) (ALERTS{alertstate="firing"})'}
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerExporterDown", daemon="ill"}', value: 1}]

  - name: SanitizerDaemonDown
    interval: 1m
    input_series:
      - {series: 'sanitizer_up{daemon="ill"}', values: 0x30}
      - {series: 'sanitizer_up{daemon="well"}', values: 0 0 1x28}
      - {series: 'sanitizer_interface_attached{daemon="well", interface="eth0"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerDaemonDown", daemon="ill"}', value: 1}]

  - name: SanitizerInterfaceNotFiltered
    interval: 1m
    input_series:
      - {series: 'sanitizer_interface_attached{daemon="ill", interface="eth0"}', values: 0x30}
      - {series: 'sanitizer_interface_attached{daemon="well", interface="eth0"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 1m, expr: *firing}
      - eval_time: 2m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerInterfaceNotFiltered", daemon="ill"}', value: 1}]

  - name: SanitizerFiltersNothing
    interval: 1m
    input_series:
      - {series: 'sanitizer_up{daemon="ill"}', values: 1x30}
      - {series: 'sanitizer_up{daemon="well"}', values: 1x30}
      - {series: 'sanitizer_interface_attached{daemon="well", interface="eth0"}', values: 1x30}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerFiltersNothing", daemon="ill"}', value: 1}]

  - name: SanitizerStoreFailed
    interval: 1m
    input_series:
      - {series: 'sanitizer_store_failed{daemon="ill"}', values: 1x30}
      - {series: 'sanitizer_store_failed{daemon="well"}', values: 1 0x29}
    promql_expr_test:
      - eval_time: 1m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerStoreFailed", daemon="ill"}', value: 1}]

  - name: SanitizerProblem
    interval: 1m
    input_series:
      - {series: 'sanitizer_problems{daemon="ill"}', values: 1x30}
      - {series: 'sanitizer_problems{daemon="well"}', values: 0x30}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerProblem", daemon="ill"}', value: 1}]

  - name: SanitizerInterfaceProblem
    interval: 1m
    input_series:
      - {series: 'sanitizer_interface_problem{daemon="ill", interface="bond0", check="vlan_offload"}', values: 1x30}
      - {series: 'sanitizer_problems{daemon="ill"}', values: 1x30}
      - {series: 'sanitizer_interface_problem{daemon="well", interface="bond0", check="vlan_offload"}', values: 1 1 stale}
      - {series: 'sanitizer_problems{daemon="well"}', values: 1 1 0x28}
    promql_expr_test:
      - {eval_time: 4m, expr: *firing}
      - eval_time: 5m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerInterfaceProblem", daemon="ill"}', value: 1}]

  - name: An interface's problem hides no other
    interval: 1m
    input_series:
      - {series: 'sanitizer_interface_problem{daemon="ill", interface="bond0", check="vlan_offload"}', values: 1x30}
      - {series: 'sanitizer_problems{daemon="ill"}', values: 2x30}
    promql_expr_test:
      - eval_time: 5m
        expr: *firing
        exp_samples:
          - {labels: '{alertname="SanitizerInterfaceProblem", daemon="ill"}', value: 1}
          - {labels: '{alertname="SanitizerProblem", daemon="ill"}', value: 1}

  - name: SanitizerMetricsIncomplete
    interval: 1m
    input_series:
      - {series: 'sanitizer_scrape_collector_success{daemon="ill", collector="sets"}', values: 0x30}
      - {series: 'sanitizer_scrape_collector_success{daemon="well", collector="sets"}', values: 0x5 1x24}
    promql_expr_test:
      - {eval_time: 14m, expr: *firing}
      - eval_time: 15m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerMetricsIncomplete", daemon="ill"}', value: 1}]

  - name: SanitizerDropsMostPackets
    interval: 1m
    input_series:
      - {series: 'sanitizer_dropped_packets_total{daemon="ill", reason="rule"}', values: 0+120000x30}
      - {series: 'sanitizer_packets_total{daemon="ill", protocol="tcp", verdict="drop"}', values: 0+120000x30}
      - {series: 'sanitizer_packets_total{daemon="ill", protocol="tcp", verdict="pass"}', values: 0+60000x30}
      - {series: 'sanitizer_dropped_packets_total{daemon="well", reason="rule"}', values: 0+70000x30}
      - {series: 'sanitizer_dropped_packets_total{daemon="well", reason="mirror"}', values: 0+900000x30}
      - {series: 'sanitizer_packets_total{daemon="well", protocol="tcp", verdict="drop"}', values: 0+970000x30}
    promql_expr_test:
      - {eval_time: 12m, expr: *firing}
      - eval_time: 13m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerDropsMostPackets", daemon="ill"}', value: 1}]

  - name: SanitizerDropsUnasked
    interval: 1m
    input_series:
      - {series: 'sanitizer_dropped_packets_total{daemon="ill", reason="offload_full"}', values: 0+60x30}
      - {series: 'sanitizer_dropped_packets_total{daemon="well", reason="offload_full"}', values: 0 60x29}
      - {series: 'sanitizer_dropped_packets_total{daemon="well", reason="rule"}', values: 0+60x30}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerDropsUnasked", daemon="ill"}', value: 1}]

  - name: SanitizerFlowTableFilling
    interval: 1m
    input_series:
      - {series: 'sanitizer_flows{daemon="ill"}', values: 950x30}
      - {series: 'sanitizer_flows_limit{daemon="ill"}', values: 1000x30}
      - {series: 'sanitizer_flows{daemon="well"}', values: 850x30}
      - {series: 'sanitizer_flows_limit{daemon="well"}', values: 1000x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerFlowTableFilling", daemon="ill"}', value: 1}]
    alert_rule_test:
      - eval_time: 10m
        alertname: SanitizerFlowTableFilling
        exp_alerts:
          - exp_labels: {daemon: ill, severity: warning}
            exp_annotations:
              summary: The flow table is nearly full
              description: ill uses 95% of --max-flows.

  - name: SanitizerConnectionsUntracked
    interval: 1m
    input_series:
      - {series: 'sanitizer_untracked_packets_total{daemon="ill"}', values: 0+60x30}
      - {series: 'sanitizer_untracked_packets_total{daemon="well"}', values: 500x30}
    promql_expr_test:
      - {eval_time: 5m, expr: *firing}
      - eval_time: 6m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerConnectionsUntracked", daemon="ill"}', value: 1}]

  - name: SanitizerSetsFilling
    interval: 1m
    input_series:
      - {series: 'sanitizer_set_entries{daemon="ill", owner="a", set="x", kind="banned"}', values: 50x30}
      - {series: 'sanitizer_set_entries{daemon="ill", owner="b", set="y", kind="banned"}', values: 45x30}
      - {series: 'sanitizer_set_entries_limit{daemon="ill", kind="banned"}', values: 100x30}
      - {series: 'sanitizer_set_entries{daemon="well", owner="a", set="x", kind="banned"}', values: 50x30}
      - {series: 'sanitizer_set_entries{daemon="well", owner="b", set="y", kind="banned"}', values: 35x30}
      - {series: 'sanitizer_set_entries_limit{daemon="well", kind="banned"}', values: 100x30}
    promql_expr_test:
      - {eval_time: 9m, expr: *firing}
      - eval_time: 10m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerSetsFilling", daemon="ill"}', value: 1}]

  - name: SanitizerListStale
    interval: 1m
    input_series:
      - {series: 'sanitizer_set_list_age_seconds{daemon="ill", set="feed", source="load"}', values: 172800+60x30}
      - {series: 'sanitizer_set_list_age_seconds{daemon="well", set="feed", source="load"}', values: 86400+60x30}
      - {series: 'sanitizer_set_list_age_seconds{daemon="well", set="friends", source="files"}', values: 900000+60x30}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerListStale", daemon="ill"}', value: 1}]

  - name: SanitizerSevereIdsAlert
    interval: 1m
    input_series:
      - {series: 'sanitizer_alerts_total{daemon="ill", ids_severity="1"}', values: 0 0 0 1x27}
      - {series: 'sanitizer_alerts_total{daemon="well", ids_severity="1"}', values: 7x30}
      - {series: 'sanitizer_alerts_total{daemon="well", ids_severity="2"}', values: 0+5x30}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing}
      - eval_time: 3m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerSevereIdsAlert", daemon="ill"}', value: 1}]

  - name: SanitizerPacketsUninspected
    interval: 1m
    input_series:
      - {series: 'sanitizer_ids_uninspected_packets_total{daemon="ill"}', values: 0+20x30}
      - {series: 'sanitizer_ids_prefilter_packets_total{daemon="ill", interest="pattern"}', values: 0+1000x30}
      - {series: 'sanitizer_ids_prefilter_packets_total{daemon="ill", interest="none"}', values: 0+90000x30}
      - {series: 'sanitizer_ids_uninspected_packets_total{daemon="well"}', values: 0+5x30}
      - {series: 'sanitizer_ids_prefilter_packets_total{daemon="well", interest="pattern"}', values: 0+1000x30}
    promql_expr_test:
      - {eval_time: 10m, expr: *firing}
      - eval_time: 11m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerPacketsUninspected", daemon="ill"}', value: 1}]

  - name: SanitizerIdsAlertsLost
    interval: 1m
    input_series:
      - {series: 'sanitizer_alerts_lost_total{daemon="ill", cause="write_failed"}', values: 0 0 0 4x27}
      - {series: 'sanitizer_alerts_lost_total{daemon="well", cause="write_failed"}', values: 9x30}
    promql_expr_test:
      - {eval_time: 2m, expr: *firing}
      - eval_time: 3m
        expr: *firing
        exp_samples: [{labels: '{alertname="SanitizerIdsAlertsLost", daemon="ill"}', value: 1}]
