//! Kubernetes' rules for names, as in `k8s.io/apimachinery/pkg/util/validation`.
//!
//! Each pattern is compiled at its first use. An agent that watches an API server needs none, since
//! the server has checked what it sends, and so the code of `regex` stays out of its resident memory.

use std::sync::LazyLock;

use regex::Regex;

const DNS_WORD: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";

static DNS_LABEL: LazyLock<Regex> = LazyLock::new(|| anchored(DNS_WORD));
static DNS_SUBDOMAIN: LazyLock<Regex> = LazyLock::new(|| anchored(&format!(r"{DNS_WORD}(\.{DNS_WORD})*")));
static LABEL_NAME: LazyLock<Regex> = LazyLock::new(|| anchored("([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"));
static PORT_NAME: LazyLock<Regex> = LazyLock::new(|| anchored("[a-z0-9]+(-[a-z0-9]+)*"));

fn anchored(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("the pattern is a constant")
}

/// An RFC 1123 label, such as a namespace's name.
pub fn is_dns_label(text: &str) -> bool {
    text.len() <= 63 && DNS_LABEL.is_match(text)
}

/// An RFC 1123 subdomain, such as the name of most objects.
pub fn is_dns_subdomain(text: &str) -> bool {
    text.len() <= 253 && DNS_SUBDOMAIN.is_match(text)
}

/// The key of a label or a taint.
pub fn is_qualified_name(text: &str) -> bool {
    let (prefix, name) = split_qualified_name(text);
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

/// The prefix before the `/`, if there is one, and the rest.
pub fn split_qualified_name(text: &str) -> (Option<&str>, &str) {
    text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name))
}

/// The value of a label or a taint. It may be empty.
pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || text.len() <= 63 && LABEL_NAME.is_match(text)
}

/// An IANA service name.
pub fn is_port_name(text: &str) -> bool {
    text.len() <= 15 && looks_like_port_name(text) && PORT_NAME.is_match(text)
}

/// Whether a port is given by name, as opposed to a quoted number or a range. The name may be invalid.
pub fn looks_like_port_name(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_lowercase())
        && text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

/// A Deployment names each ReplicaSet for itself and the hash that it also puts on the pods.
pub fn deployment_of<'a>(kind: &str, name: &'a str, hash: &str) -> Option<&'a str> {
    name.strip_suffix(hash)?.strip_suffix('-').filter(|_| kind == "ReplicaSet")
}

/// Text from the cluster, a file or another program, with whatever a terminal would obey or hide escaped as in
/// Rust. A backslash stays as it is, so a second pass changes nothing.
pub fn printable(text: &str) -> String {
    escape(
        text,
        |c| if c.is_ascii() { c.escape_default().to_string() } else { c.escape_unicode().to_string() },
    )
}

/// The same for a JSON text, whose values stay what they are.
pub fn printable_json(json: &str) -> String {
    escape(json, |c| match c {
        // Inside a string, JSON has these escaped already.
        '\n' | '\t' | '\r' => c.into(),
        _ => c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect(),
    })
}

/// Control and format characters, such as those that reverse the text, marks that combine, spaces other than
/// the plain one, and code points that are private or not assigned.
fn is_unprintable(c: char) -> bool {
    // The Hangul fillers are letters that show nothing.
    let is_filler = matches!(c, '\u{115f}' | '\u{1160}' | '\u{3164}' | '\u{ffa0}');
    is_filler || !matches!(c, '"' | '\'' | '\\') && c.escape_debug().len() > 1
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut escaped = String::with_capacity(text.len());
    text.chars().for_each(|c| if is_unprintable(c) { escaped.push_str(&spell(c)) } else { escaped.push(c) });
    escaped
}
