groups:
  - name: sanitizer-enforcement
    rules:
      - alert: SanitizerExporterDown
        expr: up{job="sanitizer"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sanitizer's exporter cannot be scraped
          description: "{{ $labels.instance }} does not answer, so no other alert can fire for its daemons."

      - alert: SanitizerDaemonDown
        expr: sanitizer_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A Sanitizer daemon does not answer
          description: >-
            {{ $labels.instance }} gets no answer from {{ $labels.daemon }}; its log says why. A pinned
            filter goes on without the daemon, but the IDS, offloading and commits do not.

      - alert: SanitizerInterfaceNotFiltered
        expr: sanitizer_interface_attached == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: An interface is not filtered
          description: "{{ $labels.daemon }} is not attached to {{ $labels.interface }}; `sanctl status` says why."

      - alert: SanitizerFiltersNothing
        expr: sanitizer_up == 1 unless ignoring (interface) sanitizer_interface_attached
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A Sanitizer daemon has no interface
          description: "Every interface of {{ $labels.daemon }} has been detached; see `sanctl interface attach`."

      - alert: SanitizerInterfaceProblem
        expr: sanitizer_interface_problem > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Part of an interface's traffic does not meet the policy
          description: "{{ $labels.interface }} of {{ $labels.daemon }} fails the check {{ $labels.check }}; `sanctl status` says why."

      - alert: SanitizerStoreFailed
        expr: sanitizer_store_failed == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A Sanitizer daemon cannot use its store
          description: "{{ $labels.daemon }} takes no writes, and may enforce only its policy file; `sanctl status` says why."

      - alert: SanitizerProblem
        # The count includes the interfaces' problems, which have the alert above.
        expr: >-
          sanitizer_problems
          > (sum without (interface, check) (sanitizer_interface_problem) or 0 * sanitizer_problems)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A Sanitizer daemon reports a problem
          description: "{{ $labels.daemon }} has a problem, such as a policy file that was not applied; see `sanctl status`."

      - alert: SanitizerMetricsIncomplete
        expr: sanitizer_scrape_collector_success == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some of a daemon's metrics are missing
          description: "{{ $labels.daemon }} does not give its {{ $labels.collector }}; the exporter's log says why."

  - name: sanitizer-traffic
    rules:
      - alert: SanitizerDropsMostPackets
        # A mirror drops all that it gets, and a quiet host may hear little but scans.
        expr: >-
          (sum without (reason) (rate(sanitizer_dropped_packets_total{reason!="mirror"}[5m])) > 1000)
          / sum without (protocol, verdict) (rate(sanitizer_packets_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most packets are dropped
          description: >-
            {{ $labels.daemon }} drops {{ $value | humanizePercentage }} of its packets. That is a flood
            or a wrong rule; `sanctl top` shows which.

      - alert: SanitizerDropsUnasked
        expr: rate(sanitizer_dropped_packets_total{reason=~"internal_error|offload_full|offload_unavailable"}[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Packets are lost that no rule drops
          description: "{{ $labels.daemon }} drops {{ $value | humanize }} packets a second as {{ $labels.reason }}."

      - alert: SanitizerFlowTableFilling
        expr: sanitizer_flows / sanitizer_flows_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The flow table is nearly full
          description: "{{ $labels.daemon }} uses {{ $value | humanizePercentage }} of --max-flows."

      - alert: SanitizerConnectionsUntracked
        expr: rate(sanitizer_untracked_packets_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Connections find no room in the flow table
          description: "{{ $labels.daemon }} cannot track {{ $value | humanize }} packets a second; raise --max-flows."

      - alert: SanitizerSetsFilling
        expr: sum without (owner, set) (sanitizer_set_entries) / sanitizer_set_entries_limit > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The sets are nearly full
          description: "{{ $labels.daemon }} uses {{ $value | humanizePercentage }} of its room for {{ $labels.kind }} entries."

      - alert: SanitizerListStale
        # A policy's files are often kept by hand, and are read only when they change.
        expr: sanitizer_set_list_age_seconds{source="load"} > 2 * 24 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A list is no longer being loaded
          description: >-
            The set {{ $labels.set }} of {{ $labels.daemon }} was last loaded {{ $value | humanizeDuration }}
            ago. The log of whatever loads it, such as sanitizer-list@{{ $labels.set }}, says why.

  - name: sanitizer-ids
    rules:
      - alert: SanitizerSevereIdsAlert
        expr: sum without (ids_severity) (increase(sanitizer_alerts_total{ids_severity="1"}[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The IDS has raised an alert of severity 1
          description: "See `sanctl alerts` on {{ $labels.daemon }}."

      - alert: SanitizerPacketsUninspected
        expr: >-
          rate(sanitizer_ids_uninspected_packets_total[5m])
          / sum without (interest) (rate(sanitizer_ids_prefilter_packets_total{interest!="none"}[5m])) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The IDS does not keep up
          description: "{{ $labels.daemon }} misses {{ $value | humanizePercentage }} of the packets that it should inspect."

      - alert: SanitizerIdsAlertsLost
        expr: increase(sanitizer_alerts_lost_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: Alerts are missing from the EVE file
          description: "{{ $labels.daemon }} has lost alerts as {{ $labels.cause }}."
