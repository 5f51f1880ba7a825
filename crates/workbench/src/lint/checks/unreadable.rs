//! Lints of what cannot be read, or is not rendered.

use loader::repository::State;
use policy::Id;

use crate::{
    citation::Citation,
    inventory::{Field, ObjectRef},
    lint::{catalogue::Lint, linter::Linter},
};

pub fn unknown_object(linter: &mut Linter<'_>) {
    for gap in &linter.inventory.gaps {
        let Some(source) = &gap.source else { continue };
        let lint = if source.state == State::Invalid { Lint::UNREADABLE_POLICY } else { Lint::UNCHECKED };
        let object = ObjectRef::new(gap.kind, &Id::new(&source.namespace, &source.name));
        let field =
            Field { file: Some(source.file.clone()), line: source.line.or(Some(1)), ..Field::default() };
        linter.report(lint, Citation::of(&object, &field), source.message.clone());
    }
}

pub fn unrendered_workloads(linter: &mut Linter<'_>) {
    let inventory = linter.inventory;
    if let Some((object, field)) = &inventory.details.first_installer
        && inventory.workloads.is_empty()
    {
        let message = "its pods are not rendered, and the input has no others".into();
        linter.report(Lint::UNCHECKED, Citation::of(object, field), message);
    }
}
