#!/usr/bin/env bash
# Writes the plain manifests from the chart. With --check it fails if they are stale instead.
set -euo pipefail
# shellcheck source=manifests/tools.sh
source "$(dirname "$0")/tools.sh"

if [[ $* != '' && $* != --check ]]; then
  echo "Usage: $0 [--check]" >&2
  exit 2
fi
need_helm

# Prints one template, without the comments and blank lines in which versions of Helm differ.
render() {
  helm template podfence manifests/chart --namespace podfence --show-only "templates/$1.yaml" "${@:2}" |
    sed '/^# Source: /d; /^[[:space:]]*$/d'
}

preamble() {
  printf '# %s\n' 'Generated from the chart by manifests/generate.sh.' "$@"
  cat manifests/namespace.yaml
}

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT

{
  preamble 'Deleting these objects leaves the last rules on each node for a time. uninstall.yaml removes them at once.'
  render rbac
  render daemonset
} >"$fresh/install.yaml"

{
  preamble 'Undoes an applied install.yaml, and cleans every node. It is not for Helm.' \
    '  kubectl apply -f manifests/uninstall.yaml' \
    '  kubectl -n podfence rollout status ds/podfence' \
    '  kubectl delete -f manifests/uninstall.yaml'
  render rbac --set mode=cleanup
  render daemonset --set mode=cleanup
} >"$fresh/uninstall.yaml"

{
  preamble 'Checks one node. Delete it by its label, which spares the namespace and any agent in it:' \
    '  kubectl delete -f manifests/doctor.yaml -l app.kubernetes.io/component=doctor'
  render doctor --set doctor.enabled=true
} >"$fresh/doctor.yaml"

for file in install.yaml uninstall.yaml doctor.yaml; do
  if [[ $* != --check ]]; then
    cp "$fresh/$file" manifests/
  elif ! diff -u "manifests/$file" "$fresh/$file"; then
    echo "manifests/$file is stale. Run manifests/generate.sh." >&2
    exit 1
  fi
done
