groups:
  - name: podfence
    rules:
      - alert: PodfenceNotEnforcing
        expr: podfence_enforcing == 0 unless podfence_paused == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The agent on {{ $labels.instance }} is not ready, or is in audit mode. Run podfence status there.
      - alert: PodfenceAgentDown
        expr: up == 0 and on (job, instance) max_over_time(podfence_build_info[1d]) or absent(podfence_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            An agent does not answer. Its table follows no change, and its new pods stay closed.
      # The PodMonitor's job is NAMESPACE/podfence.
      - alert: PodfenceAgentNotStarted
        expr: up{job=~"(.+/)?podfence"} == 0 unless on (job, instance) max_over_time(podfence_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            The agent on {{ $labels.instance }} has not started, so its node may enforce nothing. Describe its pod.
      # A pod with no address is no target, so this takes kube-state-metrics.
      - alert: PodfenceAgentMissing
        expr: |
          max(kube_daemonset_status_desired_number_scheduled{daemonset="podfence"})
          - count(up{job=~"(.+/)?podfence"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $value }} nodes have no agent, and may enforce nothing. Describe the DaemonSet and its pending pods.
      - alert: PodfencePaused
        expr: podfence_paused == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            Nothing is denied on {{ $labels.instance }} until its pause ends. podfence resume ends it now.
      - alert: PodfenceStale
        expr: |
          max without (kind) (podfence_api_silence_seconds) > 120
          or max without (source) (podfence_source_failing{source!="CNI results"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The agent on {{ $labels.instance }} cannot read the cluster, and enforces the last state that it saw.
      - alert: PodfenceStalled
        expr: max_over_time(podfence_heartbeat_age_seconds[15m]) > 30
        labels: {severity: warning}
        annotations:
          summary: >-
            The thread {{ $labels.thread }} of the agent on {{ $labels.instance }} has stood still, and no change was obeyed meanwhile.
      - alert: PodfenceFallingBehind
        expr: increase(podfence_watch_stalls_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Objects change faster than the agent on {{ $labels.instance }} can follow, so it obeys changes late.
      - alert: PodfenceCniResultsNotWatched
        expr: podfence_source_failing{source="CNI results"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            New pods on {{ $labels.instance }} wait for their status, since inotify is exhausted. podfence status names the sysctl.
      - alert: PodfenceLogLinesDropped
        expr: increase(podfence_log_lines_dropped_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            The log of the agent on {{ $labels.instance }} is not read fast enough, and lines are lost. It enforces all the same.
      - alert: PodfenceConnectionsEvicted
        expr: increase(podfence_evicted_connections_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            A client keeps flooding the {{ $labels.listener }} listener of the agent on {{ $labels.instance }}.
      - alert: PodfencePoliciesFailClosed
        expr: podfence_faulty_policies > 0 unless podfence_policies_past_budget == podfence_faulty_policies
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Policies cannot be enforced as written on {{ $labels.instance }}, and fail closed. podfence status names them.
      - alert: PodfenceBudgetExceeded
        expr: podfence_policies_past_budget > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The budget of {{ $labels.instance }} has no room for the largest policies, which fail closed. podfence status names them.
      - alert: PodfenceBudgetNearlyUsed
        expr: podfence_budget_used_ratio > 0.8 unless podfence_policies_past_budget > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Policies take most of the budget of {{ $labels.instance }}. Raise the agent's memory limit, or shrink the largest.
      - alert: PodfenceLoadsNeverEnd
        expr: min_over_time(podfence_loading_namespaces[5m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Large policies keep changing on {{ $labels.instance }}, so their namespaces' changes are obeyed late.
      - alert: PodfenceCommitsFailing
        expr: increase(podfence_commit_failures_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            The kernel on {{ $labels.instance }} keeps refusing changes. The log names the chain or set.
      - alert: PodfenceTableRepaired
        expr: increase(podfence_repairs_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            Another program changed the table on {{ $labels.instance }}. The log names it.
      - alert: PodfenceLookupsNotLearned
        expr: |
          rate(podfence_dns_unread_packets_total[5m]) + rate(podfence_dns_lost_answers_total[5m])
          + ignoring (outcome) rate(podfence_dns_answers_total{outcome="over_limit"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            Some DNS answers on {{ $labels.instance }} are lost, or open nothing for a domain rule. Run podfence status.
      - alert: PodfenceBootNotCovered
        expr: podfence_boot_covered == 0 and podfence_closure_active == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            After a reboot, pods on {{ $labels.instance }} would be open until the agent starts. podfence doctor says why.
      - alert: PodfenceDenialsJumped
        expr: |
          sum by (pod_namespace, direction) (rate(podfence_denied_packets_total[5m]))
          > 1 + 5 * (
            sum by (pod_namespace, direction) (rate(podfence_denied_packets_total[1h] offset 15m))
            or 0 * sum by (pod_namespace, direction) (rate(podfence_denied_packets_total[5m]))
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            Far more {{ $labels.direction }} packets are denied in namespace "{{ $labels.pod_namespace }}" than in the hour before. Run podfence flows.
