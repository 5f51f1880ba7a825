//! The lints. Their ids are a stable interface.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Lint {
    pub id: &'static str,
    /// In a finding it may be lower than here.
    pub level: Level,
    #[serde(skip)]
    pub summary: &'static str,
    pub remedy: &'static str,
}

/// Named as SARIF names them, the gravest first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Level {
    Error,
    Warning,
    Note,
}

impl Lint {
    pub const DNS_BLOCKED: Self = Self {
        id: "dns-blocked",
        level: Level::Error,
        summary: "Egress rules block DNS",
        remedy: "Allow UDP and TCP port 53 to the pods with k8s-app=kube-dns in kube-system.",
    };
    pub const DOMAIN_WITHOUT_DNS: Self = Self {
        id: "domain-without-dns",
        level: Level::Warning,
        summary: "A rule allows domain names to a pod that cannot look them up",
        remedy: "A domain rule does not allow DNS. Allow UDP and TCP port 53 to the pods with k8s-app=kube-dns in kube-system.",
    };
    pub const SERVICE_DOMAIN: Self = Self {
        id: "service-domain",
        level: Level::Error,
        summary: "A rule names a Service by its domain name",
        remedy: "Select the Service's pods with a `pods` peer, on its target port.",
    };
    pub const SPLIT_PEER: Self = Self {
        id: "split-peer",
        level: Level::Warning,
        summary: "Two peers stand where one with both selectors was probably meant",
        remedy: "Remove the dash before the second selector. If both peers are meant, give each a rule of its own.",
    };
    pub const IGNORED_RULES: Self = Self {
        id: "ignored-rules",
        level: Level::Error,
        summary: "policyTypes leaves out a direction that has rules",
        remedy: "Add the direction to spec.policyTypes, or delete its rules.",
    };
    pub const UNMATCHED_SELECTOR: Self = Self {
        id: "unmatched-selector",
        level: Level::Warning,
        summary: "A selector matches nothing",
        remedy: "Compare it with the labels of the pod template and of the namespace, or delete it.",
    };
    pub const UNMATCHED_PORT_NAME: Self = Self {
        id: "unmatched-port-name",
        level: Level::Warning,
        summary: "No destination has a port of this name",
        remedy: "Use the name and protocol of a containerPort, not of a Service's port, or use the number.",
    };
    pub const SERVICE_PORT: Self = Self {
        id: "service-port",
        level: Level::Error,
        summary: "A rule names a Service's port in place of its target port",
        remedy: "Name the target port, since policy is judged after the Service has translated it.",
    };
    pub const NODE_PORT: Self = Self {
        id: "node-port",
        level: Level::Error,
        summary: "A rule names a node port in place of the target port",
        remedy: "Name the pod's own port, since policy is judged after the node port has been translated.",
    };
    pub const ONE_SIDED: Self = Self {
        id: "one-sided",
        level: Level::Warning,
        summary: "One end allows what the other denies",
        remedy: "Allow it at the other end too, which `podfence explain` drafts, or delete this entry.",
    };
    pub const REDUNDANT_RULE: Self = Self {
        id: "redundant-rule",
        level: Level::Note,
        summary: "Another rule already does all that this one does",
        remedy: "Delete this rule, or narrow the other if it is wider than meant.",
    };
    pub const SHADOWED_RULE: Self = Self {
        id: "shadowed-rule",
        level: Level::Warning,
        summary: "An earlier rule with another action matches all that this one does",
        remedy: "Put this rule first, narrow the earlier one, or delete this one.",
    };
    pub const EQUAL_PRIORITY: Self = Self {
        id: "equal-priority",
        level: Level::Warning,
        summary: "Two policies that can select one pod have the same tier and priority",
        remedy: "Give them different priorities. podfence orders them by name, and other agents may not.",
    };
    pub const OLD_CIDR: Self = Self {
        id: "old-cidr",
        level: Level::Warning,
        summary: "A CIDR has leading zeros, host bits or an IPv4-mapped form",
        remedy: "Write it in its plain form, which every program reads alike.",
    };
    pub const UNISOLATED: Self = Self {
        id: "unisolated",
        level: Level::Note,
        summary: "No policy can deny anything to or from a workload",
        remedy: "Select it with a NetworkPolicy, such as one that denies by default in its namespace.",
    };
    pub const SERVICE_ADDRESS: Self = Self {
        id: "service-address",
        level: Level::Error,
        summary: "A block names a Service's ClusterIP",
        remedy: "Name the Service's backends and their port, since policy is judged after the Service has translated the address.",
    };
    pub const SPLIT_RULE: Self = Self {
        id: "split-rule",
        level: Level::Warning,
        summary: "Two rules stand where one with both peers and ports was probably meant",
        remedy: "Remove the dash that starts the second rule.",
    };
    pub const EMPTY_PEERS: Self = Self {
        id: "empty-peers",
        level: Level::Warning,
        summary: "An empty list of peers admits everyone",
        remedy: "List the peers, or delete the rule to admit nobody. If everyone is meant, leave the key out.",
    };
    pub const IMPLIED_INGRESS: Self = Self {
        id: "implied-ingress",
        level: Level::Warning,
        summary: "A policy for egress closes ingress too",
        remedy: "Set spec.policyTypes to the directions that are meant.",
    };
    pub const HOST_NETWORK: Self = Self {
        id: "host-network",
        level: Level::Warning,
        summary: "A selector matches only pods on the host's network",
        remedy: "Such a pod has its node's addresses. As a peer, name those in a block. As a subject, it needs a firewall on the node.",
    };
    pub const UNREACHABLE_BACKEND: Self = Self {
        id: "unreachable-backend",
        level: Level::Warning,
        summary: "The callers of a webhook, an APIService, an Ingress or a route cannot reach its Service",
        remedy: "Allow the target port at the backend: from the controller's pods, or for a webhook or an APIService from the API servers' addresses.",
    };
    pub const MASQUERADED_SOURCE: Self = Self {
        id: "masqueraded-source",
        level: Level::Warning,
        summary: "A block names clients whose address a Service hides",
        remedy: "Set externalTrafficPolicy: Local on the Service, or limit the clients with its loadBalancerSourceRanges.",
    };
    pub const NODE_PORT_BYPASS: Self = Self {
        id: "node-port-bypass",
        level: Level::Warning,
        summary: "A node port or host port leads around a denial between pods",
        remedy: "Deny those pods that port of the nodes, or do not publish it.",
    };
    pub const UNQUOTED_VALUE: Self = Self {
        id: "unquoted-value",
        level: Level::Error,
        summary: "kubectl reads a boolean or a number where a string is needed",
        remedy: "Put the value in quotes.",
    };
    pub const UNREADABLE_POLICY: Self = Self {
        id: "unreadable-policy",
        level: Level::Error,
        summary: "A policy cannot be read",
        remedy: "Correct or render it, or leave its file out with --exclude. The other findings are made without it.",
    };
    pub const UNCHECKED: Self = Self {
        id: "unchecked",
        level: Level::Note,
        summary: "A part of the input could not be checked",
        remedy: "Lint the manifests as they are applied. Until then the input is not called clean.",
    };

    pub const ALL: [Self; 26] = [
        Self::DNS_BLOCKED,
        Self::DOMAIN_WITHOUT_DNS,
        Self::SERVICE_DOMAIN,
        Self::SPLIT_PEER,
        Self::IGNORED_RULES,
        Self::UNMATCHED_SELECTOR,
        Self::UNMATCHED_PORT_NAME,
        Self::SERVICE_PORT,
        Self::NODE_PORT,
        Self::ONE_SIDED,
        Self::REDUNDANT_RULE,
        Self::SHADOWED_RULE,
        Self::EQUAL_PRIORITY,
        Self::OLD_CIDR,
        Self::UNISOLATED,
        Self::SERVICE_ADDRESS,
        Self::SPLIT_RULE,
        Self::EMPTY_PEERS,
        Self::IMPLIED_INGRESS,
        Self::HOST_NETWORK,
        Self::UNREACHABLE_BACKEND,
        Self::MASQUERADED_SOURCE,
        Self::NODE_PORT_BYPASS,
        Self::UNQUOTED_VALUE,
        Self::UNREADABLE_POLICY,
        Self::UNCHECKED,
    ];

    /// A finding that may well be meant, or that rests on what the input lacks, is only a note.
    #[must_use]
    pub(super) fn note_if(self, is_doubtful: bool) -> Self {
        if is_doubtful { Self { level: Level::Note, ..self } } else { self }
    }
}
