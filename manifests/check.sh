#!/usr/bin/env bash
# Checks the chart, the files generated from it, the boot units, this folder's scripts and the workflows.
# It needs no cluster.
# shellcheck disable=SC2016 # The variables in single quotes are jq's.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/tools.sh"

need_packages jq:jq shellcheck:shellcheck systemd-analyze:systemd
need_helm
need_kubectl
need_actionlint
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

fail() {
  echo "manifests/check.sh: $*" >&2
  exit 1
}

render() { helm template podfence manifests/chart --namespace podfence "$@"; }

# Turns YAML documents into one JSON array, by an edit that changes nothing.
as_json() { kubectl annotate --local -f - -o json absent- | jq --slurp .; }

readonly DEFINITIONS='
  def named($kind; $name): [.[] | select(.kind == $kind and .metadata.name == $name)] |
    if length == 1 then .[0] else error("no single \($kind) \($name)") end;
  def agent: named("DaemonSet"; "podfence").spec.template.spec;
  def pods: .[].spec.template.spec // empty;
  def containers: pods | (.initContainers // [])[], .containers[];
  def hooks: map(select(.metadata.annotations."helm.sh/hook"));
  def settings: agent.containers[0].env | map(select(.value)) | from_entries;
  def writes: [.[].rules[]? | select(.verbs - ["get", "list", "watch"] != []) | .resources, .verbs];
  def host_paths: [pods.volumes[]?.hostPath.path // empty] | unique;
  def mounters($volume): [containers | select(any(.volumeMounts[]?; .name == $volume)).name] | sort;
  def every(items; condition): [items] | length > 0 and all(condition);
'

# Asserts a jq condition about the array in $objects.
holds() {
  jq --exit-status "$DEFINITIONS $2" <<<"$objects" >/dev/null || fail "this does not hold: $1"
}

# Asserts that the chart refuses a setting, with a message that names it.
refuses() {
  local output
  if output=$(render --set "$2" 2>&1); then
    fail "the chart accepts $2"
  fi
  [[ $output == *"$1"* ]] || fail "the refusal of $2 does not name $1: $output"
}

manifests/generate.sh --check
helm lint --quiet --strict manifests/chart
helm lint --quiet --strict manifests/chart --set mode=cleanup

refuses mode mode=audit
refuses denyActon denyActon=reject
refuses denyAction denyAction=accept
refuses allowPing allowPing=yes
refuses pullPolicy image.pullPolicy=Sometimes
refuses repository image.repository=localhost/podfence:1
refuses apiServer apiServer=10.0.0.1:6443
refuses trustedCIDRs 'trustedCIDRs={10.0.0.0}'
refuses allowSourceCIDRs 'allowSourceCIDRs={!10.0.0.0/8}'
refuses dnsServers 'dnsServers={169.254.20.10/32}'
refuses cniResultsDir cniResultsDir=results
refuses cniResultsDir cniResultsDir=/
refuses cniResultsDir cniResultsDir=/var/lib/cni/results/..
refuses stateDir stateDir=state
refuses stateDir stateDir=/
refuses stateDir stateDir=/etc
refuses stateDir stateDir=/etc/systemd/podfence
refuses stateDir 'stateDir=/var/lib/a b'
refuses bootUnit bootUnit=yes
refuses flowRate flowRate=-1
refuses newPods newPods=shut
refuses revokeConnections revokeConnections=no
refuses revocationMark revocationMark=0
refuses revocationMark revocationMark=0x3
refuses revocationMark revocationMark=0x100000000
refuses taintsWhenReady 'rbac.patchNodes=true,taintsWhenReady={key:Never}'
refuses serviceNodePortRange serviceNodePortRange=high
refuses port health.port=0
refuses port metrics.port=65536
refuses maxUnavailable maxUnavailable=0
refuses podLabels 'podLabels.app\.kubernetes\.io/name=other'
refuses rbac.patchNodes labelNode=true
refuses rbac.patchNodes 'taintsWhenReady={key-}'
refuses metrics.port podMonitor.enabled=true,metrics.port=0
refuses metrics.port health.port=20245

objects=$(render --set doctor.enabled=true | as_json)
holds "every pod is on the host's network and under seccomp" '
  every(pods; .hostNetwork and (.hostPID or .hostIPC | not)
    and .securityContext.seccompProfile.type == "RuntimeDefault")'
holds "four folders of the host are mounted, and kubelet has to create none outside /var/lib" '
  [pods.volumes[]? | select(.emptyDir | not)] | unique_by(.name, .hostPath) == [
    {name: "cni-results", hostPath: {path: "/var/lib/cni/results", type: "DirectoryOrCreate"}},
    {name: "cri-dockerd-results", hostPath: {path: "/var/lib/cni/cache/results", type: "DirectoryOrCreate"}},
    {name: "etc", hostPath: {path: "/etc", type: "Directory"}},
    {name: "state", hostPath: {path: "/var/lib/kubelet/plugins/podfence", type: "DirectoryOrCreate"}}]'
holds "the agent cannot reach the boot unit" 'mounters("etc") == ["cleanup", "install-boot-unit"]'
holds "the unit is installed before the agent starts, and the agent hears how that went" '
  [agent.initContainers[].args] == [["install-boot-unit"]] and mounters("run") == ["agent", "install-boot-unit"]'
holds "the state has the same path in each container as on the node, where the unit reads it" '
  mounters("state") == ["agent", "cleanup", "install-boot-unit"]
    and every(containers | (.volumeMounts[]? | select(.name == "state").mountPath),
      (.env[]? | select(.name == "PODFENCE_STATE_DIR").value); . == "/var/lib/kubelet/plugins/podfence")'
holds "the agent knows its DaemonSet, and may read that one" '
  settings.PODFENCE_DAEMON_SET == "podfence/podfence"
    and named("Role"; "podfence").rules
      == [{apiGroups: ["apps"], resources: ["daemonsets"], resourceNames: ["podfence"], verbs: ["get"]}]
    and (named("RoleBinding"; "podfence") | [.roleRef.name, .subjects[].name]) == ["podfence", agent.serviceAccountName]'
holds "the agent alone mounts the CNI results, read-only, where it looks for it" '
  [containers | .name as $name | .volumeMounts[]? | select(.name | endswith("-results")) | $name, .readOnly, .mountPath]
    == [settings.PODFENCE_CNI_RESULTS_DIR | split(",")[] | "agent", true, .]'
holds "only the doctor and those that mount a folder of the host have an SELinux type, and they are the user that owns it" '
  [containers | select(.securityContext.seLinuxOptions)] as $typed
    | ($typed | map(.name) | sort) == (mounters("state") + ["doctor"] | sort)
    and every($typed[].securityContext; .seLinuxOptions == {type: "spc_t"} and .runAsUser == 0)'
holds "new pods are closed and connections revoked" '
  settings | [.PODFENCE_NEW_PODS, .PODFENCE_REVOKE_CONNECTIONS, .PODFENCE_REVOCATION_MARK] == ["closed", "true", "0x10000000"]'
holds "every pod runs on any node, ahead of others" '
  every(pods; .tolerations == [{operator: "Exists"}] and .priorityClassName == "system-node-critical")'
holds "every container is confined" '
  every(containers.securityContext; .readOnlyRootFilesystem and .allowPrivilegeEscalation == false
    and (.privileged | not) and .capabilities.drop == ["ALL"])'
holds "NET_ADMIN is the only capability, and only those that need it have it" '
  [containers | {key: .name, value: .securityContext.capabilities.add}] | from_entries
    == {agent: ["NET_ADMIN"], cleanup: ["NET_ADMIN"], doctor: ["NET_ADMIN"], idle: null, await: null, "install-boot-unit": null}'
holds "the agent has probes and resources" '
  agent.containers[0] | .livenessProbe.httpGet.path == "/healthz"
    and .readinessProbe.httpGet.path == "/readyz" and .resources.requests.cpu and .resources.limits.memory'
holds "the only right to write is to Events" 'writes | unique == [["create", "patch"], ["events"]]'
holds "the hooks use an account that is itself a hook" '
  hooks | named("ServiceAccount"; "podfence-cleanup") as $account
    | every(pods; .serviceAccountName == $account.metadata.name)'
holds "the hooks make their account first, and the Job last" '
  hooks | sort_by(.metadata.annotations."helm.sh/hook-weight" | tonumber) | map(.kind)
    == ["ServiceAccount", "Role", "RoleBinding", "DaemonSet", "Job"]'

objects=$(render --set uninstallHooks=false | as_json)
holds "the hooks can be left out" 'hooks == []'

objects=$(render --set bootUnit=false | as_json)
holds "without the boot unit /etc is not mounted, and the cleanup still removes the state" '
  (agent.initContainers | not) and host_paths == ["/var/lib/cni/cache/results", "/var/lib/cni/results", "/var/lib/kubelet/plugins/podfence"]
    and mounters("state") == ["agent", "cleanup"] and mounters("etc") == []'

objects=$(render --set cniResultsDir=,stateDir=,doctor.enabled=true | as_json)
holds "without the folders nothing of the host is mounted, and the agent looks for none" '
  every(pods; all(.volumes[]?; .emptyDir)) and every(containers; .securityContext.seLinuxOptions | not)
    and [agent.containers[0].volumeMounts[].name] == ["run"] and (agent.initContainers | not)
    and (settings | [.PODFENCE_CNI_RESULTS_DIR, .PODFENCE_STATE_DIR]) == ["", ""]'

objects=$(render --set flowRate=null,stateDir=null,bootUnit=null,prometheusRule=null,dashboard=null,cniResultsDir=null,newPods=null,revokeConnections=null,revocationMark=null | as_json)
holds "values that a reused release lacks keep their defaults" '
  host_paths == ["/etc", "/var/lib/cni/cache/results", "/var/lib/cni/results", "/var/lib/kubelet/plugins/podfence"]
    and agent.initContainers
    and (settings | [.PODFENCE_CNI_RESULTS_DIR, .PODFENCE_NEW_PODS, .PODFENCE_REVOKE_CONNECTIONS, .PODFENCE_REVOCATION_MARK]
      == ["/var/lib/cni/results,/var/lib/cni/cache/results", null, null, null])'

objects=$(render --set mode=cleanup | as_json)
holds "cleanup mode mounts what it removes" '
  host_paths == ["/etc", "/var/lib/kubelet/plugins/podfence"] and [mounters("etc", "state")] == [["cleanup"], ["cleanup"]]'
holds "cleanup mode runs the cleanup, without hooks" '
  hooks == [] and [containers.args] == [["cleanup", "--wait"], ["idle"]]'

objects=$(render --values - <<'VALUES' | as_json
global: {clusterCIDR: 10.42.0.0/16}
apiServer: https://127.0.0.1:6443
trustedCIDRs: [10.0.0.0/8, "!10.1.0.0/16"]
taintsWhenReady: [podfence/starting-, "a=b:NoSchedule"]
cniResultsDir: /data/cni/results
stateDir: /data/podfence
newPods: open
revokeConnections: false
revocationMark: 0x20000000
labelNode: true
rbac: {patchNodes: true}
podMonitor: {enabled: true}
prometheusRule: {enabled: true}
dashboard: {enabled: true}
events: false
audit: true
flowRate: 0
countRules: true
dnsServers: [169.254.20.10, "fd00::a"]
holdDNSAnswers: false
extraEnv: [{name: PODFENCE_POD_CIDRS, value: 10.42.0.0/16}]
VALUES
)
holds "values reach the agent" '
  settings | [.PODFENCE_TRUSTED_CIDRS, .PODFENCE_TAINTS_WHEN_READY, .PODFENCE_LABEL_NODE, .PODFENCE_POD_CIDRS]
    == ["10.0.0.0/8,!10.1.0.0/16", "podfence/starting-,a=b:NoSchedule", "true", "10.42.0.0/16"]'
holds "so do a false value and a mark that YAML reads as a number" '
  settings | [.PODFENCE_NEW_PODS, .PODFENCE_REVOKE_CONNECTIONS, .PODFENCE_REVOCATION_MARK] == ["open", "false", "536870912"]'
holds "and those for domain rules" '
  settings | [.PODFENCE_DNS_SERVERS, .PODFENCE_HOLD_DNS_ANSWERS] == ["169.254.20.10,fd00::a", "false"]'
holds "another folder of results is mounted and read" '
  [settings.PODFENCE_CNI_RESULTS_DIR, (agent | .volumes[1].hostPath.path, .containers[0].volumeMounts[1].mountPath)]
    | every(.[]; . == "/data/cni/results")'
holds "so is another state folder" '
  every((pods.volumes[]? | select(.name == "state").hostPath.path),
    (containers.env[]? | select(.name == "PODFENCE_STATE_DIR").value); . == "/data/podfence")'
holds "all that call the API server know its address" '
  [containers | select(any(.env[]?; .name == "PODFENCE_API_SERVER")).name] | sort == ["agent", "await"]'
holds "the only right to write is to patch Nodes" 'writes == [["nodes"], ["patch"]]'
holds "the settings of flows reach the agent, a rate of 0 too" '
  settings | [.PODFENCE_AUDIT, .PODFENCE_FLOW_RATE, .PODFENCE_COUNT_RULES, .PODFENCE_EVENTS] == ["true", "0", "true", null]'
holds "without the right to, pods get no Events" 'settings.PODFENCE_POD_EVENTS == "false"'
holds "the alerts and the dashboard come out whole" '
  (named("PrometheusRule"; "podfence").spec.groups[0].rules | every(.[]; .alert and .expr and .annotations.summary))
    and (named("ConfigMap"; "podfence-dashboard").data."podfence.json" | fromjson | every(.panels[]; .targets[0].expr))'
holds "the PodMonitor finds the agent and its port" '
  named("PodMonitor"; "podfence").spec as $monitor
    | $monitor.selector == named("DaemonSet"; "podfence").spec.selector
    and any(agent.containers[0].ports[]; .name == $monitor.podMetricsEndpoints[0].port)'

objects=$(render --set doctor.enabled=true,doctor.nodeName=node-2,doctor.bundle=true | as_json)
holds "the doctor can make a bundle on a chosen node" '
  named("Job"; "podfence-doctor").spec.template.spec | [.nodeName, .containers[0].args] == ["node-2", ["doctor", "--bundle"]]'

# Only `helm install` prints the notes, and Helm 3's asks a cluster. So a copy of the chart makes a value of them.
notes() { helm template podfence "$scratch/chart" --show-only templates/notes.yaml "$@"; }
cp -r manifests/chart "$scratch/"
echo 'notes: {{ include "podfence/templates/NOTES.txt" . | quote }}' >"$scratch/chart/templates/notes.yaml"
said=$(notes)
[[ $said == *"node enforces"* && $said != *audit* ]] || fail "the notes are wrong: $said"
said=$(notes --set audit=true)
[[ $said == *"DENIES NOTHING"* && $said != *enforces* ]] || fail "the notes are wrong in audit mode: $said"

objects=$(render --set metrics.port=0 | as_json)
holds "port 0 turns metrics off" 'settings.PODFENCE_METRICS_PORT == "0" and (agent.containers[0].ports | length) == 1'

objects=$(for file in install uninstall; do as_json <"manifests/$file.yaml"; done | jq --slurp .)
holds "uninstall.yaml can be applied over install.yaml, and names all its objects" '
  map(map([.kind, .metadata.name, .spec.selector])) | .[0] == .[1]'

mkdir -p "$scratch/checkout/crates"
cp Dockerfile Cargo.toml Cargo.lock "$scratch/checkout"
tag_with() { (cd "$scratch/checkout" && echo "$1" >crates/main.rs && image_of_checkout); }
[[ $(tag_with a) == "$(tag_with a)" && $(tag_with a) != "$(tag_with b)" ]] || fail "the image's tag does not follow the code"

version=$(podfence_version)
[[ $(grep -cxE "(version|appVersion): $version" manifests/chart/Chart.yaml) == 2 ]] ||
  fail "Chart.yaml does not have Cargo.toml's version, $version"

objects=$(as_json <manifests/k3s/helmchart.yaml)
holds "the k3s example has the namespace and this version of the chart" "
  named(\"Namespace\"; \"podfence\") == $(as_json <manifests/namespace.yaml)[0]
    and (named(\"HelmChart\"; \"podfence\").spec.chart | endswith(\"/podfence-$version.tgz\"))"
jq --raw-output '.[].spec.valuesContent // empty' <<<"$objects" | render --values - >/dev/null

# systemd-analyze wants the program to exist, and only warns of a line that it cannot read.
sed 's|^ExecStart=/usr/local/bin/podfence |ExecStart=/bin/true |' manifests/systemd/podfence-close.service \
  >"$scratch/podfence-close.service"
sed 's|@STATE_DIR@|/var/lib/kubelet/plugins/podfence|' crates/podfence/src/boot_unit/podfence-boot.service \
  >"$scratch/podfence-boot.service"
said=$(systemd-analyze verify "$scratch"/*.service 2>&1) || fail "a boot unit is unsound: $said"
[[ $said != *podfence-* ]] || fail "a boot unit is unsound: $said"

shellcheck --external-sources manifests/*.sh manifests/*/*.sh
actionlint .github/workflows/*.yaml
echo "The manifests and workflows are sound."
