#!/usr/bin/env bash
# Starts the cluster and runs the tests in order, each from the state that the one before it leaves.
# run.sh starts this in new namespaces, where the network has no link to the machine's own.
set -euo pipefail
if (($$ != 1)) || [[ ! ${CGROUPS-} ]]; then
  echo "Run e2e/cluster/run.sh instead." >&2
  exit 1
fi
source e2e/cluster/cgroups.sh
source e2e/cluster/check.sh
source e2e/cluster/confine.sh
source e2e/cluster/control-plane.sh
source e2e/cluster/network.sh
source e2e/cluster/nodes.sh
source e2e/cluster/shop.sh
source e2e/cluster/tests/chart.sh
source e2e/cluster/tests/metrics.sh
source e2e/cluster/tests/plain.sh
source e2e/cluster/tests/services.sh
source e2e/cluster/tests/update.sh

export STATE=$OUT/state
export HOME=$STATE TMPDIR=$STATE KUBECONFIG=$STATE/admin.conf
unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY XDG_{CACHE,CONFIG,DATA}_HOME

join_cgroup hub
protect_files
protect_sysctls
mkdir -p "$STATE"
fresh_folders /run "$STATE"
trap 'kubectl get pods,events -A -o wide --request-timeout 5s &>"$OUT/logs/objects.log" || true' EXIT

two_nodes_run_pods() {
  wire_hub
  start_control_plane
  start_nodes
  open_shop
}

require two_nodes_run_pods
require policies_do_nothing_before_the_install
check traffic_passes_before_the_install
check the_doctor_job_succeeds_before_the_install
require policies_are_enforced_after_the_install
check status_shows_each_local_pod_through_kubectl_exec
check doctor_passes_through_kubectl_exec
check cluster_ips_give_the_verdicts_of_pod_addresses
check nft_lists_the_ruleset_and_kube_proxy_syncs_beside_the_table
check a_rolling_update_leaks_nothing_and_loses_nothing
check prometheus_scrapes_each_agent
check promtool_finds_no_fault_in_the_metrics
check deny_all_blocks_node_ports_and_host_ports
check an_ip_block_sees_the_client_of_a_local_service
check kubelet_probes_pass_under_deny_all
require the_plain_uninstall_leaves_no_table
require the_chart_enforces
check cleanup_mode_leaves_no_table
check helm_uninstall_leaves_no_table
