//! Findings as text, JSON and SARIF.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use policy::names::printable;
use serde_json::{Value, json};

use super::text::{Out, count};
use crate::{
    citation::Citation,
    inventory::Gap,
    lint::{Finding, Lint, Unchecked},
};

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const IN_PATH: &AsciiSet = &IN_SEGMENT.remove(b'/');

pub fn json(out: &mut impl Out, findings: &[Finding], unknown: &[Gap]) -> io::Result<()> {
    out.json(&json!({"findings": findings, "unknown": unknown}))
}

pub fn text(out: &mut impl Out, findings: &[Finding], unchecked: Option<&Unchecked>) -> io::Result<()> {
    for Finding { at, lint, message } in findings {
        out.line(format_args!("{}[{}]: {message}", lint.level, lint.id))?;
        out.line(format_args!("  at {at}"))?;
        out.line(format_args!("  {}", lint.remedy))?;
    }
    let count = count(findings.len(), "finding");
    match unchecked {
        None => out.line(count),
        Some(cause) if findings.is_empty() => out.line(format_args!("incomplete: {cause}")),
        Some(cause) => out.line(format_args!("{count}, and {cause}")),
    }
}

/// The URI of a file, relative to `root` if it is under that. `None` for a pipe or a cluster.
fn file_uri(at: &Citation, root: &Path) -> Option<String> {
    let file = Path::new(at.field.file.as_deref()?);
    if ["standard input", "/dev/stdin", "/dev/fd", "/proc/self/fd"].iter().any(|pipe| file.starts_with(pipe))
    {
        return None;
    }
    let mut path = PathBuf::new();
    for part in root.join(file).components() {
        match part {
            Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
            Component::CurDir => {}
            _ => path.push(part),
        }
    }
    let path = path.strip_prefix(root).unwrap_or(&path);
    let scheme = if path.is_absolute() { "file://" } else { "" };
    Some(format!("{scheme}{}", utf8_percent_encode(&path.to_string_lossy(), IN_PATH)))
}

/// GitHub refuses a whole log for one result with no URI, or with a scheme other than `file`. So an object that
/// is in no file gets a relative path of its own.
fn object_uri(Citation { object, field, .. }: &Citation) -> String {
    let parts = [&object.namespace, &object.kind, &object.name].into_iter().filter(|part| !part.is_empty());
    let start = if field.file.is_some() { "stdin" } else { "cluster" };
    parts.fold(start.into(), |uri, part| {
        let is_dots = part.bytes().all(|byte| byte == b'.');
        format!("{uri}/{}", utf8_percent_encode(part, if is_dots { NON_ALPHANUMERIC } else { IN_SEGMENT }))
    })
}

/// FNV-1a, which unlike the standard library's hashes is the same in every release.
fn fingerprint(text: &str) -> String {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    format!("{:016x}:1", text.bytes().fold(0xcbf2_9ce4_8422_2325, step))
}

/// Brackets would make a link, and braces a placeholder.
fn sarif_message(text: &str) -> Value {
    let text = printable(text).replace('\\', "\\\\").replace('[', "\\[").replace(']', "\\]");
    json!({"text": text.replace('{', "{{").replace('}', "}}")})
}

/// `root` is the folder that paths are relative to.
pub fn sarif(out: &mut impl Out, findings: &[Finding], unknown: &[Gap], root: &Path) -> io::Result<()> {
    let rules = Lint::ALL.map(|lint| {
        let description = format!("{}. {}", lint.summary, lint.remedy);
        json!({
            "id": lint.id,
            "shortDescription": {"text": lint.summary},
            "fullDescription": {"text": description},
            "help": {"text": lint.remedy},
            "defaultConfiguration": {"level": lint.level},
        })
    });
    let result = |Finding { at, lint, message }: &Finding| {
        let name = format!("{} {}", at.object, at.field.path);
        let (name, file) = (name.trim_end(), file_uri(at, root));
        let uri = file.clone().unwrap_or_else(|| object_uri(at));
        let mut result = json!({
            "ruleId": lint.id,
            "ruleIndex": Lint::ALL.iter().position(|each| each.id == lint.id),
            "level": lint.level,
            "message": sarif_message(&format!("{name}: {message}. {}", lint.remedy)),
            "locations": [{
                "physicalLocation": {"artifactLocation": {"uri": uri}, "region": {"startLine": at.field.line.unwrap_or(1)}},
                "logicalLocations": [{"fullyQualifiedName": name}],
            }],
        });
        // GitHub follows an alert by a hash of its line, which it can make only from a file.
        if file.is_none() {
            result["partialFingerprints"] =
                json!({"primaryLocationLineHash": fingerprint(&format!("{} {name}", lint.id))});
        }
        result
    };
    let notification = |gap: &Gap| json!({"level": "warning", "message": sarif_message(&gap.to_string())});
    let notifications = Vec::from_iter(unknown.iter().map(notification));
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
