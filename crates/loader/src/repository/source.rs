//! What can be told from text that does not parse.

use std::{iter, ops::Range};

use super::unknown::NETWORK_POLICY;
use crate::kinds::policy_like;

/// The parts that `---` separates, each with the numbers of lines above its start and its end.
pub fn documents(text: &str) -> impl Iterator<Item = (Range<u32>, &str)> {
    let is_marker =
        |line: &str| line.starts_with("---") && line[3..].chars().next().is_none_or(char::is_whitespace);
    let (mut lines, mut rest, mut above) = (text.split_inclusive('\n').peekable(), text, 0);
    iter::from_fn(move || {
        let (mut length, start) = (lines.next()?.len(), above);
        above += 1;
        while let Some(line) = lines.next_if(|line| !is_marker(line)) {
            (length, above) = (length + line.len(), above + 1);
        }
        let part;
        (part, rest) = rest.split_at(length);
        Some((start..above, part))
    })
}

/// Each line that is no comment, with its number.
fn lines(text: &str) -> impl Iterator<Item = (u32, &str)> {
    (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'))
}

/// The value of each key `kind`, at any depth.
pub fn kinds(text: &str) -> impl Iterator<Item = &str> {
    const PADDING: [char; 5] = [' ', '\u{a0}', '\t', '"', '\''];
    lines(text).flat_map(|(_, line)| line.split("kind").skip(1)).filter_map(|rest| {
        let value = rest.trim_start_matches(PADDING).strip_prefix(':')?.trim_start_matches(PADDING);
        value.split(|c: char| !c.is_ascii_alphanumeric()).next()
    })
}

/// The kind of a policy that it may hold. The line with the kind may be the one that is broken.
pub fn policy_kind(text: &str) -> Option<&'static str> {
    kinds(text).find_map(policy_like).or_else(|| {
        let has = |word| lines(text).any(|(_, line)| line.contains(word));
        if has("policy.networking.k8s.io/") && has("tier") {
            return policy_like("ClusterNetworkPolicy");
        }
        (has("podSelector") && has("spec") && has("apiVersion")).then_some(NETWORK_POLICY)
    })
}

/// Go's or Jinja's.
pub fn is_template(text: &str) -> bool {
    lines(text).any(|(_, line)| line.contains("{{") || line.contains("{%"))
}

/// The first, with its line.
pub fn variable(text: &str) -> Option<(u32, &str)> {
    lines(text).find_map(|(number, line)| Some((number, variable_in(line)?)))
}

/// `${NAME}`, `$(NAME)` or `$NAME`.
pub fn variable_in(text: &str) -> Option<&str> {
    text.match_indices('$').find_map(|(start, _)| {
        let rest = &text[start + 1..];
        let length = match rest.chars().next()? {
            '{' => rest.bytes().take(200).position(|byte| byte == b'}')? + 1,
            '(' => rest.bytes().take(200).position(|byte| byte == b')')? + 1,
            'A'..='Z' => rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(rest.len()),
            _ => return None,
        };
        Some(&text[start..=start + length])
    })
}
