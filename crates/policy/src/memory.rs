//! How the agent divides the memory of its container.

/// In bytes. What the shares leave is for the program, the pods, and the decoding of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MemoryLimit(pub usize);

impl Default for MemoryLimit {
    /// The chart's.
    fn default() -> Self {
        Self(512 << 20)
    }
}

impl MemoryLimit {
    /// For the rules and sets that this node enforces.
    pub fn for_table(self) -> usize {
        self.0 / 2
    }

    pub fn for_audit_table(self) -> usize {
        self.0 / 8
    }

    /// For each table's copies of cluster-wide rules that are divided by port.
    pub fn for_divided_tiers(self) -> usize {
        self.0 / 16
    }

    /// For the NetworkPolicies of the whole cluster, as objects.
    pub fn for_policies(self) -> usize {
        self.0 / 8
    }
}
