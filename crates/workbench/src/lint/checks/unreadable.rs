//! The lint of policies that cannot be read.

use policy::Id;

use crate::{
    citation::Citation,
    inventory::{Field, ObjectRef},
    lint::{catalogue::Lint, linter::Linter},
};

pub fn unreadable_policy(linter: &mut Linter<'_>) {
    for gap in &linter.inventory.gaps {
        let Some(source) = &gap.source else { continue };
        let Some(fault) = &source.fault else { continue };
        let object = ObjectRef::new(gap.kind, &Id::new(&source.namespace, &source.name));
        let field = Field { file: Some(source.file.clone()), line: source.line, ..Field::default() };
        linter.report(Lint::UNREADABLE_POLICY, Citation::of(&object, &field), fault.clone());
    }
}
