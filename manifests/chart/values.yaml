# enforce runs the agent. cleanup replaces it with a pod that removes the node's tables and boot unit.
mode: enforce
# Whether `helm uninstall` removes the tables. Turn it off if you apply the output of
# `helm template`, which prints hooks as if they were ordinary objects.
uninstallHooks: true

image:
  repository: localhost/podfence
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The API server's URL. Empty means the `kubernetes` Service, which needs a service proxy.
apiServer: ""

denyAction: drop
allowPing: false
allowMulticast: false
allowNodePorts: false
serviceNodePortRange: 30000-32767
# Sources that may always reach pods. A leading ! carves a range out.
trustedCIDRs: []
# Sources that router and VPN pods may send from besides their own.
allowSourceCIDRs: []
# DNS servers whose answers count for domain rules beside the cluster's DNS pods, such as a node-local cache.
dnsServers: []
# Whether an answer waits until a domain rule's addresses are open.
holdDNSAnswers: true

# The node's folder of CNI results, which tells a new pod's address before the API does. It is
# mounted read-only. Empty mounts nothing, and a new pod then waits for its status. With this
# default, cri-dockerd's /var/lib/cni/cache/results is read too.
cniResultsDir: /var/lib/cni/results
# The node's folder in which the agent records what the boot unit closes. Empty mounts nothing, and
# installs no boot unit. Run the cleanup before you change it.
stateDir: /var/lib/kubelet/plugins/podfence
# Installs a systemd unit that keeps pods closed from boot until the agent enforces. For that an init
# container mounts the node's /etc.
bootUnit: true
# closed or open: whether an address that no known pod holds is cut off.
newPods: closed
# Whether a change that denies an open connection cuts it.
revokeConnections: true
# The bit of the conntrack mark that does so. Nothing else on the node may use it.
revocationMark: "0x10000000"

# Records what would be denied, and lets it through.
audit: false
# How many denied packets of one sender are recorded in a second. 0 records none.
flowRate: 20
# Counts the connections that each policy rule allows.
countRules: false
# Puts an Event on each policy that cannot be enforced as written, and grants the right to.
events: true
# With that, also on each pod whose packets are denied.
podEvents: true

# Applied to the Node after the first commit, in kubectl's syntax. Needs rbac.patchNodes.
taintsWhenReady: []
# Publishes podfence/ready and podfence/version on the Node. Needs rbac.patchNodes.
labelNode: false
rbac:
  patchNodes: false

log:
  level: info
  format: text
health:
  port: 20244
metrics:
  # 0 turns metrics off.
  port: 20245
  # Also exports the four metrics of kube-router's nftables mode.
  kubeRouter: false
# Needs the Prometheus operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
# The alerts. Needs the same CRDs.
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"

# Further variables for the agent and the doctor, as in a container's `env`.
extraEnv: []

resources:
  requests:
    cpu: 25m
    memory: 32Mi
  limits:
    memory: 512Mi
priorityClassName: system-node-critical
nodeSelector:
  kubernetes.io/os: linux
tolerations:
  - operator: Exists
podLabels: {}
podAnnotations: {}
# How many agents an update replaces at once. Their tables go on enforcing meanwhile.
maxUnavailable: 10%

# A Job that checks one node with the settings above. It is meant for `helm template`, since a
# Job in a release cannot be upgraded.
doctor:
  enabled: false
  # Empty lets the scheduler choose.
  nodeName: ""
  # Also prints all that a bug report needs.
  bundle: false
