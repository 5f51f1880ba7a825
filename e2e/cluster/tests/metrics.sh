# shellcheck shell=bash
# The metrics, as Prometheus sees them.

# Prints NODE=VALUE for each series.
query() {
  curl -fsS --max-time 5 http://127.0.0.1:9090/api/v1/query --data-urlencode "query=$1" |
    jq -r '[.data.result[] | "\(.metric.node)=\(.value[1])"] | sort | join(" ")'
}

prometheus_scrapes_each_agent() {
  daemon prometheus prometheus --config.file e2e/cluster/config/prometheus.yaml --storage.tsdb.path "$STATE/prometheus"
  within 60 prints 'node-1=1 node-2=1' query up
  prints 'node-1=1 node-2=1' query podfence_ready
  prints 'node-1=3 node-2=3' query podfence_local_pods
  kill "$(<"$STATE/prometheus.pid")"
}

promtool_finds_no_fault_in_the_metrics() {
  local node
  for node in "${NODES[@]}"; do
    curl -fsS --max-time 5 -o "$STATE/metrics" "http://$(host_address 4 "$node"):20245/metrics"
    grep '^podfence_ready 1' "$STATE/metrics"
    promtool check metrics <"$STATE/metrics"
  done
}
