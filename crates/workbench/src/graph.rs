//! Graphs of what may connect, and of the declarations behind that. Their JSON is a stable interface.

mod connections;
mod declarations;
mod references;

use std::collections::{BTreeMap, HashMap};

pub use connections::connections;
pub use declarations::declarations;
use policy::{
    Name,
    inventory::{Field, Object},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Graph {
    pub view: &'static str,
    /// There were too many edges, so each namespace is one node.
    pub grouped: bool,
    pub notes: Vec<String>,
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Node {
    pub id: String,
    /// An object's, or `Addresses`, `Nodes`, `Selector` or `AllPeers`.
    pub kind: Name,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub namespace: Name,
    pub name: String,
}

#[derive(Serialize)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub r#type: &'static str,
    pub label: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
    #[serde(flatten)]
    pub field: Field,
    pub explanation: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Resolved,
    NotFound,
    NotPermitted,
    Unknown,
    Unsupported,
}

impl Status {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Resolved => "resolved",
            Self::NotFound => "not found",
            Self::NotPermitted => "not permitted",
            Self::Unknown => "unknown",
            Self::Unsupported => "unsupported",
        }
    }
}

impl Node {
    fn of(object: &Object) -> Self {
        Self {
            id: object.to_string(),
            kind: object.kind.clone(),
            namespace: object.namespace.clone(),
            name: object.name.to_string(),
        }
    }

    fn other(kind: &str, name: String) -> Self {
        Self { id: format!("{kind}/{name}"), kind: kind.into(), namespace: Name::new(), name }
    }
}

/// What an edge is, apart from its ends.
#[derive(Default)]
struct Link {
    r#type: &'static str,
    label: String,
    status: Option<Status>,
    field: Field,
    explanation: Vec<String>,
}

/// Collects edges one by one up to the budget, and in any case counts them by namespace.
struct Builder {
    budget: usize,
    count: usize,
    nodes: BTreeMap<String, Node>,
    edges: Vec<Edge>,
    groups: HashMap<([Group; 2], &'static str, Option<Status>), usize>,
}

/// A namespace, or all that is of one kind and has none.
type Group = Result<Name, Name>;

impl Builder {
    fn new(budget: usize) -> Self {
        Self { budget, count: 0, nodes: BTreeMap::new(), edges: Vec::new(), groups: HashMap::new() }
    }

    fn node(&mut self, node: Node) {
        self.nodes.insert(node.id.clone(), node);
    }

    /// `details` is not asked for past the budget.
    fn edge(
        &mut self,
        groups: [Group; 2],
        r#type: &'static str,
        status: Option<Status>,
        details: impl FnOnce() -> (Node, Node, Link),
    ) {
        self.count += 1;
        *self.groups.entry((groups, r#type, status)).or_default() += 1;
        if self.count <= self.budget {
            let (from, to, link) = details();
            self.push(from, to, Link { r#type, status, ..link });
        }
    }

    fn push(&mut self, from: Node, to: Node, Link { r#type, label, status, field, explanation }: Link) {
        self.edges.push(Edge {
            from: from.id.clone(),
            to: to.id.clone(),
            r#type,
            label,
            status,
            field,
            explanation,
        });
        self.node(from);
        self.node(to);
    }

    fn finish(mut self, view: &'static str) -> Graph {
        let (grouped, mut notes) = (self.count.max(self.nodes.len()) > self.budget, Vec::new());
        if grouped {
            notes.push(format!("Grouped by namespace, since it is past the budget of {}: it has {} edges. Choose a namespace with -n, or raise --max-edges.", self.budget, self.count));
            let node = |group: Group| match group {
                Ok(namespace) => {
                    Node { namespace: namespace.clone(), ..Node::other("Namespace", namespace.to_string()) }
                }
                Err(kind) => Node::other(&kind, "all".into()),
            };
            let namespaces = std::mem::take(&mut self.nodes)
                .into_values()
                .map(|node| node.namespace)
                .filter(|name| !name.is_empty());
            namespaces.for_each(|namespace| self.node(node(Ok(namespace))));
            self.edges.clear();
            for (([from, to], r#type, status), count) in BTreeMap::from_iter(std::mem::take(&mut self.groups))
            {
                let label = format!("{count} × {type}");
                let explanation = vec![format!("It stands for {label}. Draw one namespace to see each.")];
                self.push(
                    node(from),
                    node(to),
                    Link { r#type, label, status, explanation, ..Link::default() },
                );
            }
        }
        Graph { view, grouped, notes, nodes: self.nodes.into_values().collect(), edges: self.edges }
    }
}
