//! What the input leaves open, so that no error or warning rests on it.

use std::collections::BTreeSet;

use ipnet::IpNet;
use loader::{implied_namespace, repository::State};
use policy::{Direction, Id, Location, Name, PodSelector, Selector, step};

use super::{catalogue::Lint, linter::Linter};
use crate::{
    citation::{Citation, object_of},
    cluster_names::SYSTEM,
    inventory::ObjectRef,
    matrix::Remote,
    ports::Ports,
};

impl<'a> Linter<'a> {
    /// The file of a policy that may have rules for the pods of these namespaces which were not read.
    pub fn unread_policy(&self, namespaces: &[&Name]) -> Option<&'a Name> {
        self.unknown_policy(namespaces, &[State::Invalid, State::Unread, State::Ambiguous])
            .or_else(|| self.unplaced_policy(namespaces))
    }

    /// One that names no namespace and selects nothing where it was read, and would with `kubectl apply -n`.
    fn unplaced_policy(&self, namespaces: &[&Name]) -> Option<&'a Name> {
        let Self { inventory, matrix, pods, .. } = *self;
        let idle = matrix.policies.iter().filter(|each| matrix.sets[each.subject].is_empty());
        let mut unplaced = idle
            .map(|each| each.policy)
            .filter(|policy| !inventory.details.names_namespace(&object_of(policy)));
        let found = unplaced.find(|policy| {
            namespaces.iter().any(|&name| {
                let moved =
                    PodSelector { namespaces: Selector::namespace(name.clone()), ..policy.subject.clone() };
                pods.matching(&moved).any(|member| !member.instance.host_network)
            })
        })?;
        inventory.sources[&found.id].subject.file.as_ref()
    }

    /// A file which shows that the policies of these namespaces are not all applied together.
    pub fn alternative_policy(&self, namespaces: &[&Name]) -> Option<&'a Name> {
        self.unknown_policy(namespaces, &[State::Ambiguous, State::Optional])
    }

    fn unknown_policy(&self, namespaces: &[&Name], states: &[State]) -> Option<&'a Name> {
        let gaps = self.inventory.gaps.iter().filter(|gap| gap.kind.ends_with("NetworkPolicy"));
        gaps.filter_map(|gap| gap.source.as_ref())
            .find(|source| {
                states.contains(&source.state) && namespaces.iter().any(|name| source.may_be_in(name))
            })
            .map(|source| &source.file)
    }

    /// The finding is a note if there is a file whose policy may make it false.
    pub fn report_unless(&mut self, file: Option<&Name>, lint: Lint, at: Citation, message: String) {
        let limit = file.map(|file| format!(", as far as the policies are known (see {file})"));
        self.report(lint.note_if(file.is_some()), at, message + &limit.unwrap_or_default());
    }

    /// In files, only a Namespace object shows them.
    pub fn knows_labels(&self, namespace: &str) -> bool {
        !self.inventory.served.is_empty()
            || self
                .inventory
                .details
                .objects
                .contains_key(&ObjectRef::new("Namespace", &Id::new("", namespace)))
    }

    /// Whether a selector is likely to match pods that the files lack.
    pub fn may_lack(&self, selector: &PodSelector) -> bool {
        let (inventory, known) = (self.inventory, self.matrix.sets.selected(selector));
        let has_others = |namespace: &Name| {
            namespace == SYSTEM
                || inventory.details.installer_in(namespace).is_some()
                || inventory.gap("Pod", Some(namespace)).is_some()
        };
        let is_wide = || {
            selector.namespaces.matches(&implied_namespace(&SYSTEM.into()).labels)
                || known.iter().any(|class| has_others(self.classes[*class].namespace))
        };
        inventory.served.is_empty()
            && (known.is_empty() || selector.pods.requirements().is_empty() && is_wide())
    }

    /// What one end lets through, at any address that the other has or could get. A block for one address is
    /// for something else, as no pod is sure to get that.
    pub fn may_allow(&self, class: usize, direction: Direction, other: usize) -> Ports {
        let allowed = |remote| self.matrix.allowed(class, direction, remote);
        let Location::Within(ranges) = self.classes[other].flow_end.at else {
            return allowed(Remote::Class(other));
        };
        let firsts = ranges.iter().map(IpNet::network);
        let edges = BTreeSet::from_iter(self.matrix.boundaries(class, direction).chain(firsts));
        (edges.iter().filter(|edge| ranges.iter().any(|range| range.contains(*edge))))
            .filter(|edge| step(**edge, 1).is_some_and(|next| !edges.contains(&next)))
            .fold(Ports::default(), |ports, address| ports.or(&allowed(Remote::Placed(other, *address))))
    }
}
