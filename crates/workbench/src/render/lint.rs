//! Findings as text, JSON and SARIF.

use std::io;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::names::printable;
use serde_json::json;

use super::text::{Out, count};
use crate::{
    inventory::Gap,
    lint::{Finding, Lint},
};

const IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub fn json(out: &mut impl Out, findings: &[Finding], unknown: &[Gap]) -> io::Result<()> {
    out.json(&json!({"findings": findings, "unknown": unknown}))
}

pub fn text(out: &mut impl Out, findings: &[Finding]) -> io::Result<()> {
    for Finding { at, lint, message } in findings {
        out.line(format_args!("{}[{}]: {message}", lint.level, lint.id))?;
        out.line(format_args!("  at {at}"))?;
        out.line(format_args!("  {}", lint.remedy))?;
    }
    out.line(count(findings.len(), "finding"))
}

pub fn sarif(out: &mut impl Out, findings: &[Finding], unknown: &[Gap]) -> io::Result<()> {
    let rules = Lint::ALL.map(|lint| {
        json!({"id": lint.id, "shortDescription": {"text": lint.summary}, "help": {"text": lint.remedy}, "defaultConfiguration": {"level": lint.level}})
    });
    let result = |Finding { at, lint, message }: &Finding| {
        let name = format!("{} {}", at.object, at.field.path);
        let mut location = json!({"logicalLocations": [{"fullyQualifiedName": name.trim_end()}]});
        if let Some((file, line)) = at.field.file.as_ref().zip(at.field.line) {
            let path = utf8_percent_encode(file.trim_start_matches("./"), IN_PATH);
            let uri = format!("{}{path}", if file.starts_with('/') { "file://" } else { "" });
            location["physicalLocation"] =
                json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}});
        }
        // In a message, brackets would make a link.
        let text = printable(&format!("{}: {message}. {}", name.trim_end(), lint.remedy))
            .replace('\\', "\\\\")
            .replace('[', "\\[")
            .replace(']', "\\]");
        let index = Lint::ALL.iter().position(|each| each == lint);
        json!({"ruleId": lint.id, "ruleIndex": index, "level": lint.level, "message": {"text": text}, "locations": [location]})
    };
    let notifications = Vec::from_iter(
        unknown
            .iter()
            .map(|gap| json!({"level": "warning", "message": {"text": printable(&gap.to_string())}})),
    );
    out.json(&json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "podfence", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": notifications}],
            "results": Vec::from_iter(findings.iter().map(result)),
        }],
    }))
}
