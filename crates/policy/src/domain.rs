//! Domain names, and the patterns by which rules match them.

use std::{fmt, iter, str::FromStr};

use crate::Name;

const LONGEST_NAME: usize = 253;
const LONGEST_LABEL: usize = 63;
const WILDCARD: &str = "*.";

/// A name that a pod can look up, in lower case and with no final dot.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainName(Name);

/// A name, or `*.` and a name. The star stands for one or more whole labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DomainPattern(Name);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not a domain name: {cause}")]
pub struct DomainError {
    text: String,
    cause: &'static str,
}

impl DomainName {
    /// From the labels of a DNS message. It is `None` unless they are a host's, so a label with a dot in it
    /// cannot pass for two.
    pub fn from_labels<'a>(labels: impl Iterator<Item = &'a [u8]>) -> Option<Self> {
        let mut text = String::new();
        for label in labels {
            text.push_str(str::from_utf8(label).ok().filter(|label| !label.contains('.'))?);
            text.push('.');
        }
        text.parse().ok()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Every pattern that matches it, the narrowest first.
    pub fn patterns(&self) -> impl Iterator<Item = DomainPattern> {
        let parents = self.0.match_indices('.').map(|(at, _)| format!("*{}", &self.0[at..]));
        iter::once(self.0.clone()).chain(parents.map(Name::from)).map(DomainPattern)
    }
}

impl DomainPattern {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches(&self, name: &DomainName) -> bool {
        match self.0.strip_prefix('*') {
            Some(dot_and_parent) => name.0.ends_with(dot_and_parent),
            None => self.0 == name.0,
        }
    }

    /// Whether it matches every name that the other does.
    pub fn covers(&self, other: &Self) -> bool {
        self.matches(&other.any_name())
    }

    /// A name that is matched by the patterns that cover this one, and by no others. For a wildcard its first
    /// label is the star, which no real name has.
    pub fn any_name(&self) -> DomainName {
        DomainName(self.0.clone())
    }
}

impl FromStr for DomainName {
    type Err = DomainError;

    fn from_str(text: &str) -> Result<Self, DomainError> {
        let name = text.strip_suffix('.').unwrap_or(text);
        match fault(name) {
            Some(cause) => Err(DomainError { text: text.into(), cause }),
            None => Ok(Self(name.to_ascii_lowercase().into())),
        }
    }
}

impl FromStr for DomainPattern {
    type Err = DomainError;

    fn from_str(text: &str) -> Result<Self, DomainError> {
        let pattern = text.strip_suffix('.').unwrap_or(text);
        let name = pattern.strip_prefix(WILDCARD).unwrap_or(pattern);
        // The CRD has these two rules as well.
        let has_outer_dash =
            name.split('.').any(|label| label.starts_with('-') || label.ends_with(['-', '_']));
        let cause = fault(name)
            .or((!name.contains('.')).then_some("it needs two labels or more, apart from a `*`"))
            .or(has_outer_dash.then_some("a label starts or ends with `-`, or ends with `_`"));
        match cause {
            Some(cause) => Err(DomainError { text: text.into(), cause }),
            None => Ok(Self(pattern.to_ascii_lowercase().into())),
        }
    }
}

fn fault(name: &str) -> Option<&'static str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    match name.chars().find(|c| !is_plain(*c)) {
        Some('*') => Some("a `*` can only be the whole first label of a rule's name"),
        Some(':' | '/') => Some("it can have no scheme, port or path"),
        Some(c) if c.is_alphabetic() => Some("write an international name in its `xn--` form"),
        Some(_) => Some("it can hold only letters, digits, `-`, `_` and dots"),
        None if name.len() > LONGEST_NAME => Some("it is longer than 253 characters"),
        None if name.split('.').any(str::is_empty) => Some("a label is empty"),
        None if name.split('.').any(|label| label.len() > LONGEST_LABEL) => {
            Some("a label is longer than 63 characters")
        }
        None => None,
    }
}

impl fmt::Display for DomainName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for DomainPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
