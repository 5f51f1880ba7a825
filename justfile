# List the recipes
default:
    @just --list

# Watch policies act on real packets
demo:
    e2e/demo.sh

# Run the tests, or those whose names contain a word
test *words:
    e2e/test.sh {{ words }}

# Install the manifests on two real nodes, and run the cluster tests, or those whose names contain a word
e2e-cluster *words:
    e2e/cluster/run.sh {{ words }}

# Race packets against this many commits of each kind
race commits="20000":
    RACE_COMMITS={{ commits }} e2e/test.sh --test e2e race:: -- --nocapture

# Mix churn, kills, outages and tampering under traffic
chaos seed minutes:
    e2e/chaos.sh {{ seed }} {{ minutes }}

# Fuzz each parser for this long
fuzz seconds="600" *targets:
    fuzz/run.sh {{ seconds }} {{ targets }}

# Run the packet tests on Linux 6.1 under qemu, with SCTP sockets and IPVS
e2e-vm word="":
    e2e/vm/run.sh {{ word }}

# Build for arm64, and run the packet tests on it under qemu
e2e-arm64 word="":
    e2e/vm/arm64.sh {{ word }}

# Reboot a node under systemd in qemu, and check that the boot unit keeps its pods closed
e2e-reboot:
    e2e/vm/reboot.sh

# Check the format, the lints and the scripts
lint:
    e2e/lint.sh

# Measure the agent beside its peers (comparison), through faults (agent), with domain rules (domains) and under tenants' worst policies (hostile), and the workbench
bench *parts:
    e2e/bench.sh {{ parts }}

# Do what CI does
ci:
    .ci/run

# Write the plain manifests from the chart
manifests:
    manifests/generate.sh

# Build the image, for this machine or for a platform such as linux/arm64
image platform="":
    manifests/image.sh {{ platform }}

# Build the image and save it as target/podfence-image.tar, for nodes with no registry
image-archive platform="":
    manifests/image.sh --archive target/podfence-image.tar {{ platform }}

# Save the image for both amd64 and arm64, as target/podfence-image-ARCHITECTURE.tar
image-archives:
    manifests/image.sh --archive target/podfence-image-arm64.tar linux/arm64
    manifests/image.sh --archive target/podfence-image-amd64.tar linux/amd64

# Make a kind cluster, and build, load and install podfence
kind-up:
    manifests/kind/up.sh

# Test on kind: without the agent, with it, and after the uninstall
kind-test:
    manifests/kind/test.sh

# On a k3s server: build, load and install podfence
k3s-install:
    manifests/k3s/install.sh
