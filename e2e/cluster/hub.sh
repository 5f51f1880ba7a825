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
source e2e/cluster/talkers.sh
source e2e/cluster/tests/absence.sh
source e2e/cluster/tests/chart.sh
source e2e/cluster/tests/flows.sh
source e2e/cluster/tests/metrics.sh
source e2e/cluster/tests/new-pods.sh
source e2e/cluster/tests/own-addresses.sh
source e2e/cluster/tests/plain.sh
source e2e/cluster/tests/revocation.sh
source e2e/cluster/tests/sandboxes.sh
source e2e/cluster/tests/services.sh
source e2e/cluster/tests/update.sh
source e2e/cluster/tests/workloads.sh

export STATE=$OUT/state
export LC_ALL=C HOME=$STATE TMPDIR=$STATE KUBECONFIG=$STATE/admin.conf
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
check a_denied_connection_shows_on_the_workstation_with_names_in_both_families
check the_documented_way_from_audit_to_enforcement_works
check after_wait_no_probe_sees_the_old_policy
check a_paused_node_and_one_with_no_agent_fail_wait
check the_alerts_pass_their_tests
check each_query_of_the_dashboard_returns_data
require pods_that_no_policy_selects_reach_every_receiver
check a_hundred_denied_pods_leak_nothing
check a_hundred_allowed_pods_lose_no_first_datagram
check a_force_deleted_pod_leaks_nothing
check a_new_sandbox_leaks_nothing_and_gets_what_is_allowed
check an_allowed_job_connects_at_its_first_try
check a_post_start_hook_connects_while_another_pod_is_stuck
check a_static_pod_gets_its_own_policies
check the_nodes_own_addresses_are_no_unknown_pods
check a_connection_through_a_service_is_cut_and_goes_on
check pods_leak_nothing_while_the_agent_is_killed_and_away
check the_boot_unit_closes_pods_until_an_agent_takes_over
check without_records_new_pods_stay_closed_and_lose_first_datagrams
check records_work_in_a_folder_that_kubelet_made
require the_chart_turns_closure_records_and_revocation_off
check unprotected_new_pods_leak
check unprotected_pods_leak_from_a_new_sandbox_and_a_force_delete
check unprotected_pods_leak_while_the_agent_is_away
check unprotected_unknown_addresses_are_open
check unprotected_connections_outlive_a_denial
check cleanup_mode_leaves_no_table
check helm_uninstall_leaves_no_table
