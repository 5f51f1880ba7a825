# shellcheck shell=bash
# The test pods, and the probes between them. Each node has a server, a friend and a stranger.

open_shop() {
  local node
  within 60 kubectl get serviceaccount default
  for node in "${NODES[@]}"; do
    sed "s/NODE/$node/g" e2e/cluster/objects/node.yaml | kubectl create -f -
  done
  kubectl wait --for condition=Ready --timeout 120s pods --all
  for node in "${NODES[@]}"; do
    kubectl get pod "server-$node" -o json | jq -r '.status.podIPs[].ip' >"$STATE/server-$node.addresses"
    prints 2 grep -c . "$STATE/server-$node.addresses"
  done
}

# Leaves only the policies of these files in objects/.
policies() {
  local name
  kubectl delete networkpolicies --all
  for name; do
    kubectl create -f "e2e/cluster/objects/$name.yaml"
  done
}

# Each prints ADDRESS/PORT for both servers in both families, given the pod's port.
pod_addresses() { sed "s|\$|/$1|" "$STATE"/server-*.addresses; }
cluster_ips() { printf "%s/$(($1 - 8000))\n" 10.96.1.{1,2} fd00:96::10{1,2}; }

# url ADDRESS PORT
url() { if [[ $1 == *:* ]]; then echo "http://[$1]:$2"; else echo "http://$1:$2"; fi; }

# Probes both ports of both servers from the four clients, and compares each outcome with what
# objects/friends.yaml says, or with no policy: verdicts enforced|open pod_addresses|cluster_ips
verdicts() {
  local client port verdict targets
  mapfile -t targets < <("$2" 8080 && "$2" 8081)
  ((${#targets[@]} == 8)) || return
  diff <(
    for client in {friend,stranger}-{1,2}; do
      for port in 8080 8081; do
        verdict=dropped
        [[ $1 == open || $client/$port == friend-?/8080 ]] && verdict=open
        "$2" "$port" | sed "s/.*/$client & $verdict/"
      done
    done | sort
  ) <(
    for client in {friend,stranger}-{1,2}; do
      kubectl exec "$client" -- probe "${targets[@]}" | sed "s/^/$client /" &
    done | sort
  )
}

# Prints open, dropped or curl's status: fetch COMMAND..., which ends in curl's arguments.
fetch() {
  local status=0
  "$@" --silent --fail --output /dev/null --connect-timeout 2 --max-time 10 || status=$?
  case $status in
    0) echo open ;;
    28) echo dropped ;;
    *) echo "curl ended with $status" ;;
  esac
}

# Prints the nodes that have the table.
nodes_with_table() {
  local node tables found=()
  for node in "${NODES[@]}"; do
    tables=$(on "$node" nft list tables) || return
    [[ $tables != *podfence* ]] || found+=("$node")
  done
  echo "${found[*]}"
}

assert_enforced() {
  prints '1 2' nodes_with_table
  within 20 verdicts enforced pod_addresses
}

assert_removed() {
  prints '' nodes_with_table
  within 20 verdicts open pod_addresses
}

await_agents() { kubectl -n podfence rollout status daemonset/podfence --timeout 120s; }

agent_on() { kubectl -n podfence get pods -l app.kubernetes.io/component=agent --field-selector "spec.nodeName=node-$1" -o name; }

# Prints a metric's value on each node.
metric() {
  local node
  for node in "${NODES[@]}"; do
    curl -fsS --max-time 5 "http://$(host_address 4 "$node"):20245/metrics" | sed -n "s/^$1 //p"
  done | paste -sd ' '
}

podfence_objects() {
  kubectl get daemonsets,jobs,pods,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings \
    --all-namespaces -o name -l app.kubernetes.io/name=podfence
}

assert_no_objects() { within 60 prints '' podfence_objects; }
