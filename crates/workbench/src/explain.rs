//! Why one connection is allowed or denied, and what would allow it.

mod cases;
mod miss;
mod side;

use std::collections::HashSet;

use cases::{Attempt, cases};

pub use miss::{Miss, Reason};
use policy::{Direction, PerDirection, Policy, inventory::Gap};
use serde::Serialize;
pub use side::{Cause, Side};
use side::{assumptions, if_audited, side};

use crate::{
    Family, NoAnswer, Scene, Wanted,
    ends::{Finder, Named},
    proposal::Proposal,
    words,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allowed,
    Denied,
    /// For some pods, or in one address family.
    Partly,
    Unknown,
}

#[derive(Serialize)]
pub struct Explanation<'a> {
    pub verdict: Verdict,
    /// One for each different way in which the pods at the two ends are treated.
    pub paths: Vec<Path>,
    /// Policies to add. With them every path is allowed, and nothing else is denied that was not.
    #[serde(skip)]
    pub fix: Vec<Policy>,
    pub notes: Vec<String>,
    /// The verdict rests on where a pod will be, which is not known yet. A note says how.
    #[serde(rename = "guess")]
    pub is_guess: bool,
    pub unknown: Vec<&'a Gap>,
}

#[derive(Serialize)]
pub struct Path {
    pub source: String,
    pub destination: String,
    pub port: String,
    pub families: Vec<Family>,
    pub allowed: bool,
    pub egress: Side,
    pub ingress: Side,
}

/// Answers questions about one scene.
pub struct Explainer<'a> {
    finder: Finder<'a>,
    /// The namespace of names that have none.
    home: &'a str,
}

impl<'a> Explainer<'a> {
    pub fn new(scene: &'a Scene<'a>, home: &'a str) -> Self {
        Self { finder: Finder::new(scene), home }
    }

    pub fn explain(
        &mut self,
        source: &str,
        destination: &str,
        port: Option<&Wanted>,
    ) -> Result<Explanation<'a>, NoAnswer> {
        let scene = self.finder.scene;
        self.finder.doubts.clear();
        let sources = match self.finder.find(source, self.home)? {
            Named::Actors(actors) => actors,
            Named::Service(id, _) => {
                return Err(NoAnswer(format!(
                    "{id} is a Service, which opens no connection: give a workload"
                )));
            }
        };
        self.finder.notes.clear();
        let targets = self.finder.destination(destination, self.home, port)?;
        let cases = cases(scene, sources, targets);
        if cases.is_empty() {
            return Err(NoAnswer(format!("{source} and {destination} have no address family in common")));
        }

        let (mut paths, mut proposal, mut allowed_cases) = (Vec::<Path>::new(), Proposal::new(scene), 0);
        let (mut notes, mut guesses) = (std::mem::take(&mut self.finder.notes), Vec::new());
        for case in &cases {
            let verdicts = Vec::from_iter(
                case.iter().map(|attempt| scene.cluster.evaluate_resolved(&attempt.question, false)),
            );
            let is_allowed = verdicts[0].allowed();
            allowed_cases += usize::from(is_allowed);
            for (attempt @ Attempt { from, to, question, .. }, verdict) in case.iter().zip(verdicts) {
                for direction in Direction::ALL {
                    notes.extend(if_audited(scene, question, direction, &verdict[direction]));

                    if !is_allowed {
                        proposal.allow(direction, [from, to], question.port, &verdict[direction], false);
                    }
                }
                if !verdict.allowed()
                    && !question.to_itself
                    && from.member.zip(to.member).is_some_and(|(from, to)| from.workload.id == to.workload.id)
                {
                    notes.push(
                        "this is about two of the workload's pods: no NetworkPolicy keeps a pod from itself"
                            .into(),
                    );
                }
                guesses.extend(assumptions(scene, attempt, &verdict));
                let path = Path::new(scene, attempt, &verdict);
                match paths.iter_mut().find(|known| known.is_like(&path)) {
                    Some(known) if known.families != path.families => known.families = Family::ALL.into(),
                    Some(_) => {}
                    None => paths.push(path),
                }
            }
        }

        let unknown = self.unknown(&cases);
        let verdict = match allowed_cases {
            _ if !unknown.is_empty() => Verdict::Unknown,
            _ if paths.iter().all(|path| !path.allowed) => Verdict::Denied,
            count if count == cases.len() => Verdict::Allowed,
            _ => Verdict::Partly,
        };
        let mut fix = proposal.policies();
        fix.retain(|_| verdict != Verdict::Unknown && !proposal.falls_short);
        let (is_guess, mut said) = (!guesses.is_empty(), HashSet::new());
        notes.extend(guesses.into_iter().chain(proposal.notes()));
        notes.retain(|note| said.insert(note.clone()));
        Ok(Explanation { verdict, paths, fix, notes, is_guess, unknown })
    }

    fn unknown(&mut self, cases: &[Vec<Attempt<'a>>]) -> Vec<&'a Gap> {
        let scene = self.finder.scene;
        let members =
            cases.iter().flatten().flat_map(|attempt| [attempt.from.member, attempt.to.member]).flatten();
        let mut namespaces = members.map(|member| &member.workload.id.namespace);
        let mut unknown = scene.doubts(namespaces.clone());
        unknown.extend(namespaces.find_map(|namespace| scene.inventory.gap("Pod", Some(namespace))));
        unknown.append(&mut self.finder.doubts);
        unknown.sort_by_key(|gap| gap.kind);
        unknown.dedup();
        unknown
    }
}

impl Path {
    fn new(
        scene: &Scene<'_>,
        Attempt { from, names, question, .. }: &Attempt<'_>,
        verdict: &policy::Verdict,
    ) -> Self {
        let PerDirection { egress, ingress } =
            PerDirection::from_fn(|direction| side(scene, question, direction, &verdict[direction]));
        let [source, destination] = names.clone();
        Self {
            source,
            destination,
            port: words::port(question.port),
            families: vec![from.family],
            allowed: verdict.allowed(),
            egress,
            ingress,
        }
    }

    fn is_like(&self, other: &Self) -> bool {
        (&self.source, &self.destination, &self.port, &self.egress, &self.ingress)
            == (&other.source, &other.destination, &other.port, &other.egress, &other.ingress)
    }
}
