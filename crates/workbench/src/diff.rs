//! The connections that a change opens and closes.

mod changes;
mod flags;
mod groups;
mod lines;
mod selectors;
mod workloads;

use std::rc::Rc;

use serde::Serialize;

pub use self::{changes::Changes, flags::FlagChange, lines::Line, selectors::SelectorChange};
use self::{groups::Groups, workloads::Workloads};
use crate::matrix::Matrix;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diff<'a> {
    pub opened: Changes<'a>,
    pub closed: Changes<'a>,
    /// What changes for other pods than those of the input.
    pub opened_selectors: Vec<SelectorChange<'a>>,
    pub closed_selectors: Vec<SelectorChange<'a>>,
    pub changed_flags: Vec<FlagChange>,
}

impl Diff<'_> {
    pub fn is_empty(&self) -> bool {
        self.opened.is_empty()
            && self.closed.is_empty()
            && self.opened_selectors.is_empty()
            && self.closed_selectors.is_empty()
            && self.changed_flags.is_empty()
    }
}

/// `sides` is before and after. Whatever comes in twos after that is closed and opened.
pub fn diff<'a>(sides: [&'a Matrix<'a>; 2], namespace: Option<&'a str>) -> Diff<'a> {
    let workloads = Workloads::new(sides, namespace);
    let (groups, pairs) = Groups::compare(&workloads);
    let groups = Rc::new(groups);
    let [closed, opened] = [0, 1].map(|gains| {
        let outside = (0..workloads.ids.len()).map(|index| workloads.outside(index, gains));
        let pairs = pairs.iter().map(|(pair, summaries)| (*pair, &summaries[gains]));
        Changes::new(groups.clone(), pairs, outside.collect())
    });
    let [closed_selectors, opened_selectors] = selectors::changes(sides, namespace, [&closed, &opened]);
    let changed_flags = flags::changes(sides.map(|matrix| matrix.classes.inventory));
    Diff { opened, closed, opened_selectors, closed_selectors, changed_flags }
}
