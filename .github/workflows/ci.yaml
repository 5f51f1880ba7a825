name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # The tests make namespaces and cgroups, and start kubelets.
      - run: sudo --preserve-env env "PATH=$PATH" "HOME=$HOME" .ci/run

  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Test without the agent, with it, and after the uninstall
        run: manifests/kind/test.sh
      - name: Show the agents' state
        if: failure()
        run: |
          kubectl get pods --all-namespaces -o wide
          kubectl -n podfence logs -l app.kubernetes.io/name=podfence --all-containers --prefix --tail=200
