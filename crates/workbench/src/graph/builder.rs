//! Collects edges one by one up to a budget, and in any case counts them by namespace.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
};

use policy::Name;

use super::model::{Edge, Graph, Node, Status};

#[derive(Default)]
pub struct Builder {
    budget: usize,
    count: usize,
    nodes: BTreeMap<String, Node>,
    edges: Vec<Edge>,
    groups: HashMap<([Group; 2], &'static str, Option<Status>), usize>,
}

/// A namespace, or all that is of one kind and has none.
pub type Group = Result<Name, Name>;

impl Builder {
    pub fn new(budget: usize) -> Self {
        Self { budget, ..Self::default() }
    }

    pub fn node(&mut self, node: Node) {
        self.nodes.insert(node.id.clone(), node);
    }

    /// `details` gives the two nodes, and the edge without its ends. It is not asked for past the budget.
    pub fn edge(
        &mut self,
        groups: [Group; 2],
        r#type: &'static str,
        status: Option<Status>,
        details: impl FnOnce() -> (Node, Node, Edge),
    ) {
        self.count += 1;
        *self.groups.entry((groups, r#type, status)).or_default() += 1;
        if self.count <= self.budget {
            let (from, to, edge) = details();
            self.push(from, to, Edge { r#type, status, ..edge });
        }
    }

    fn push(&mut self, from: Node, to: Node, edge: Edge) {
        self.edges.push(Edge { from: from.id.clone(), to: to.id.clone(), ..edge });
        self.node(from);
        self.node(to);
    }

    pub fn finish(mut self, view: &'static str) -> Graph {
        let (grouped, mut notes) = (self.count.max(self.nodes.len()) > self.budget, Vec::new());
        if grouped {
            notes.push(format!("Grouped by namespace, since it is past the budget of {}: it has {} edges. Choose a namespace with -n, or raise --max-edges.", self.budget, self.count));
            let node = |group: Group| match group {
                Ok(namespace) => {
                    Node { namespace: namespace.clone(), ..Node::other("Namespace", namespace.to_string()) }
                }
                Err(kind) => Node::other(&kind, "all".into()),
            };
            for Node { namespace, .. } in mem::take(&mut self.nodes).into_values() {
                if !namespace.is_empty() {
                    self.node(node(Ok(namespace)));
                }
            }
            self.edges.clear();
            for (([from, to], r#type, status), count) in BTreeMap::from_iter(mem::take(&mut self.groups)) {
                let label = format!("{count} × {type}");
                let explanation = vec![format!("It stands for {label}. Draw one namespace to see each.")];
                let edge = Edge { r#type, label, status, explanation, ..Edge::default() };
                self.push(node(from), node(to), edge);
            }
        }
        Graph { view, grouped, notes, nodes: self.nodes.into_values().collect(), edges: self.edges }
    }
}
