//! The lints. Their ids are a stable interface.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Lint {
    pub id: &'static str,
    pub level: Level,
    #[serde(skip)]
    pub summary: &'static str,
    pub remedy: &'static str,
}

/// Named as SARIF names them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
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
    pub const UNREADABLE_POLICY: Self = Self {
        id: "unreadable-policy",
        level: Level::Error,
        summary: "A policy cannot be read",
        remedy: "Correct or render it, or leave its file out with --exclude. The other findings are made without it.",
    };

    pub const ALL: [Self; 16] = [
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
        Self::UNREADABLE_POLICY,
    ];
}
