//! The results of `test` as text and JSON.

use std::io;

use super::{explain, text::Out};
use crate::test::{Expectation, Outcome, Report};

/// Going through a `Value` sorts the fields by name.
pub fn json(out: &mut impl Out, report: &Report<'_>) -> io::Result<()> {
    out.json(&serde_json::to_value(report)?)
}

pub fn text(out: &mut impl Out, Report { passed, failed, unanswered, tests }: &Report<'_>) -> io::Result<()> {
    for Outcome { position, name, from, to, port, expect, result, explanation, error, .. } in tests {
        let name = name.map(|name| format!("{name}: ")).unwrap_or_default();
        let port = port.as_ref().map(|port| format!(" on {port}")).unwrap_or_default();
        let expect = if matches!(expect, Expectation::Allowed) { "allowed" } else { "denied" };
        out.line(format_args!("{result:7}  {name}{from} -> {to}{port} must be {expect} ({position})"))?;
        error.iter().try_for_each(|error| out.line(format_args!("         {error}")))?;
        if let Some(explanation) = explanation.as_ref().filter(|_| *result != "passed") {
            explain::paths(out, explanation, "         ")?;
        }
    }
    out.line(format_args!("{passed} passed, {failed} failed, {unanswered} without an answer"))
}
