# For `promtool test rules`. Each case lists every alert that fires at a time.
rule_files: [chart/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a restart is no alert, and a node that stays unready is
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_enforcing{instance="a"}', values: 1 0 0 1x7 0x20}
      - {series: 'podfence_paused{instance="a"}', values: 0x40}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - {labels: '{alertname="PodfenceNotEnforcing", instance="a"}', value: 1}

  - name: a pause is one alert, at once
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_enforcing{instance="a"}', values: 1 0x20}
      - {series: 'podfence_paused{instance="a"}', values: 0 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 0m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="PodfencePaused", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="PodfencePaused", instance="a"}', value: 1}

  - name: an agent that is down, and no other target
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_build_info{job="p", instance="b"}', values: 1 1 stale}
      - {series: 'up{job="p", instance="b"}', values: 1 1 0x20}
      - {series: 'up{job="other", instance="b"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PodfenceAgentDown", instance="b"}', value: 1}

  - name: an agent that never started, beside one that runs and one that was slow to start
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{job="podfence/podfence", instance="a"}', values: 1x20}
      - {series: 'up{job="podfence/podfence", instance="a"}', values: 1x20}
      - {series: 'up{job="podfence/podfence", instance="b"}', values: 0x20}
      - {series: 'podfence_build_info{job="podfence/podfence", instance="c"}', values: _x3 1x17}
      - {series: 'up{job="podfence/podfence", instance="c"}', values: 0 0 0 1x17}
      - {series: 'up{job="podfence/other", instance="d"}', values: 0x20}
      - {series: 'kube_daemonset_status_desired_number_scheduled{daemonset="podfence"}', values: 3x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="PodfenceAgentNotStarted", instance="b"}', value: 1}

  - name: a new node whose agent is no target
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{job="podfence", instance="a"}', values: 1x20}
      - {series: 'up{job="podfence", instance="a"}', values: 1x20}
      - {series: 'kube_daemonset_status_desired_number_scheduled{daemonset="podfence"}', values: 1x9 2x10}
      - {series: 'kube_daemonset_status_desired_number_scheduled{daemonset="other"}', values: 9x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 14m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="PodfenceAgentMissing"}', value: 1}

  - name: no agent at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PodfenceAgentDown"}', value: 1}

  - name: a silent API server and a failing watch
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_api_silence_seconds{instance="a", kind="Pod"}', values: 20x9 20+60x20}
      - {series: 'podfence_source_failing{instance="b", source="Pod"}', values: 0 1 0x7 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 9m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PodfenceStale", instance="a"}', value: 1}
          - {labels: '{alertname="PodfenceStale", instance="b"}', value: 1}

  - name: one failed commit is no alert, and many are
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_commit_failures_total{instance="a"}', values: 0 1x19 1+1x30}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="PodfenceCommitsFailing", instance="a"}', value: 1}

  - name: a node whose boot is not covered, if it has anything to close
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_boot_covered{instance="a"}', values: 0 0 1x30}
      - {series: 'podfence_closure_active{instance="a"}', values: 1x30}
      - {series: 'podfence_boot_covered{instance="b"}', values: 0x30}
      - {series: 'podfence_closure_active{instance="b"}', values: 1x30}
      - {series: 'podfence_boot_covered{instance="c"}', values: 0x30}
      - {series: 'podfence_closure_active{instance="c"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PodfenceBootNotCovered", instance="b"}', value: 1}

  - name: a repair
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_repairs_total{instance="a"}', values: 0x4 1x40}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="PodfenceTableRepaired", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: steady denials and a trickle are no alert, and a jump is, also in a new namespace
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_denied_packets_total{pod_namespace="steady", direction="ingress"}', values: 0+6000x100}
      - {series: 'podfence_denied_packets_total{pod_namespace="trickle", direction="ingress"}', values: 0x79 0+30x20}
      - {series: 'podfence_denied_packets_total{pod_namespace="shop", direction="ingress"}', values: 0+60x79 4800+6000x20}
      - {series: 'podfence_denied_packets_total{pod_namespace="new", direction="egress"}', values: _x80 0+600x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 79m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="PodfenceDenialsJumped", pod_namespace="new"}', value: 1}
          - {labels: '{alertname="PodfenceDenialsJumped", pod_namespace="shop"}', value: 1}

  - name: a stall is an alert that outlasts the restart
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_heartbeat_age_seconds{instance="a", thread="main-loop"}', values: 1 5 20 1 80 1x30}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PodfenceStalled", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: one large list is no alert, and watches that keep waiting are
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_watch_stalls_total{instance="a"}', values: 0 3x20 4+1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PodfenceFallingBehind", instance="a"}', value: 1}

  - name: CNI results that are not watched are an alert of their own
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_source_failing{instance="a", source="CNI results"}', values: 0 1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="PodfenceCniResultsNotWatched", instance="a"}', value: 1}

  - name: lost log lines are an alert for a while
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_log_lines_dropped_total{instance="a"}', values: 0 0 0 40x30}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 2m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="PodfenceLogLinesDropped", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples: []

  - name: a port scan is no alert, and a flood that goes on is
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_evicted_connections_total{instance="a", listener="health"}', values: 0 90x20 100+500x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PodfenceConnectionsEvicted", instance="a"}', value: 1}

  - name: a budget that fills is a warning, one that is exceeded is one alert, and another fault is one more
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_budget_used_ratio{instance="a"}', values: 0.5x9 0.9x60}
      - {series: 'podfence_policies_past_budget{instance="a"}', values: 0x29 1x40}
      - {series: 'podfence_faulty_policies{instance="a"}', values: 0x29 1x19 2x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 28m
        exp_samples:
          - {labels: '{alertname="PodfenceBudgetNearlyUsed", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="PodfenceBudgetExceeded", instance="a"}', value: 1}
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="PodfenceBudgetExceeded", instance="a"}', value: 1}
          - {labels: '{alertname="PodfencePoliciesFailClosed", instance="a"}', value: 1}

  - name: a large change is no alert, and changes that never end are
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_loading_namespaces{instance="a"}', values: 0 1 1 0x16 2x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PodfenceLoadsNeverEnd", instance="a"}', value: 1}

  - name: a pod that stays past its share of lookups is an alert
    interval: 1m
    input_series:
      - {series: 'podfence_build_info{instance="a"}', values: 1x100}
      - {series: 'podfence_dns_unread_packets_total{instance="a"}', values: 0 9x99}
      - {series: 'podfence_dns_lost_answers_total{instance="a"}', values: 0x100}
      - {series: 'podfence_dns_answers_total{instance="a", outcome="opened"}', values: 0+50x100}
      - {series: 'podfence_dns_answers_total{instance="a", outcome="over_limit"}', values: 0x19 1+1x20}
    promql_expr_test:
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: []
      - expr: count by (alertname, instance, pod_namespace) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="PodfenceLookupsNotLearned", instance="a"}', value: 1}
