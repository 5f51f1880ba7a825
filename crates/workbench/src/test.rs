//! Checks a list of connections that must be allowed or denied.

use loader::Position;
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;

use crate::{
    endpoints::PortSpec,
    explain::{Explainer, Explanation, Verdict},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a connection with `from`, `to`, `port` and `expect`")]
pub struct Case {
    pub name: Option<String>,
    pub from: String,
    pub to: String,
    #[serde(default, deserialize_with = "port")]
    pub port: Option<PortSpec>,
    pub expect: Expectation,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Expectation {
    #[serde(alias = "allow")]
    Allowed,
    #[serde(alias = "deny")]
    Denied,
}

fn port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PortSpec>, D::Error> {
    let value = Value::deserialize(deserializer)?;
    value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map(Some).map_err(D::Error::custom)
}

#[derive(Serialize)]
pub struct Outcome<'a> {
    #[serde(skip)]
    pub position: &'a Position,
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<&'a str>,
    pub from: &'a str,
    pub to: &'a str,
    pub port: Option<String>,
    pub expect: Expectation,
    /// `passed`, `failed` or `unknown`.
    pub result: &'static str,
    #[serde(flatten)]
    pub explanation: Option<Explanation<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Report<'a> {
    pub passed: usize,
    pub failed: usize,
    pub unanswered: usize,
    pub tests: Vec<Outcome<'a>>,
}

pub fn test<'a>(mut explainer: Explainer<'a>, cases: &'a [(Position, Case)]) -> Report<'a> {
    let tests = Vec::from_iter(cases.iter().map(|(position, Case { name, from, to, port, expect })| {
        let answer = explainer.explain(from, to, port.as_ref());
        let certain = answer.as_ref().ok().filter(|explanation| !explanation.is_guess);
        let result = match (certain.map(|explanation| explanation.verdict), expect) {
            (None | Some(Verdict::Unknown), _) => "unknown",
            (Some(Verdict::Allowed), Expectation::Allowed) => "passed",
            (Some(Verdict::Denied), Expectation::Denied) => "passed",
            _ => "failed",
        };
        let (line, name, port) = (position.line, name.as_deref(), port.as_ref().map(PortSpec::to_string));
        let (error, explanation) = (answer.as_ref().err().map(ToString::to_string), answer.ok());
        Outcome { position, line, name, from, to, port, expect: *expect, result, explanation, error }
    }));
    let count = |result| tests.iter().filter(|outcome| outcome.result == result).count();
    Report { passed: count("passed"), failed: count("failed"), unanswered: count("unknown"), tests }
}
