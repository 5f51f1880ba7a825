//! The rules of the API server that no verdict rests on. A policy that breaks one can be enforced from a
//! file, but not applied, so an answer about it would be about nothing.

use policy::parse_cidr;

use crate::yaml::Tree;

use crate::files::{
    Error, Found,
    spelling::{NAMESPACE_RULE, is_dns_word, is_namespace},
};

/// Of a ClusterNetworkPolicy's rules, and of each list in one.
const LONGEST_LIST: usize = 25;

pub(super) fn check(found: &Found<'_>) -> Result<(), Error> {
    let tree = found.tree;
    let demand = |pattern: &str, holds: &dyn Fn(&Tree<'_>) -> bool, rule: &str| {
        let broken = tree.find(pattern).into_iter().find(|(_, value)| !holds(value));
        broken.map_or(Ok(()), |(path, value)| {
            Err(Error::new(found.file, value.line, format!("{path}: {rule}")))
        })
    };
    let text = |holds: fn(&str) -> bool| move |value: &Tree<'_>| value.text().is_none_or(holds);
    demand(
        "metadata.name",
        &text(is_subdomain),
        "a name has up to 253 lower-case letters, digits, '-' and '.', with no '-' or '.' at an end",
    )?;
    demand("metadata.namespace", &text(is_namespace), NAMESPACE_RULE)?;
    demand("spec.policyTypes", &|types| types.items().len() <= 2, "there are at most two")?;
    for (rules, peers) in [("spec.ingress", "from"), ("spec.egress", "to")] {
        let peers = format!("{rules}[].{peers}");
        demand(
            &format!("{rules}[].ports[].port"),
            &text(is_port),
            "a port name has up to 15 characters, with '-' only between letters or digits",
        )?;
        demand(
            &format!("{peers}[].ipBlock"),
            &has_smaller_holes,
            "an `except` must be smaller than the `cidr`",
        )?;
        if found.kind == "ClusterNetworkPolicy" {
            for list in [rules.into(), format!("{rules}[].protocols"), format!("{peers}[].networks"), peers] {
                demand(
                    &list,
                    &|list| list.items().len() <= LONGEST_LIST,
                    &format!("there are at most {LONGEST_LIST} entries"),
                )?;
            }
            demand(
                &format!("{rules}[].name"),
                &text(|name| name.chars().count() <= 100),
                "a rule's name has up to 100 characters",
            )?;
        }
    }
    selectors(&tree["spec"]).map_err(|(line, message)| Error::new(found.file, line, message))
}

fn selectors(tree: &Tree<'_>) -> Result<(), (Option<u32>, String)> {
    let (labels, expressions) = (tree["matchLabels"].fields(), tree["matchExpressions"].items());
    let keys = labels.iter().map(|(key, value)| (&**key, value.line));
    let mut keys =
        keys.chain(expressions.iter().map(|each| (each["key"].text().unwrap_or_default(), each.line)));
    if let Some((key, line)) = keys.find(|(key, _)| !is_label_key(key)) {
        return Err((
            line,
            format!(
                "{key:?} is not a label key, which has up to 63 characters after an optional DNS prefix and '/'"
            ),
        ));
    }
    let mut values = labels
        .iter()
        .map(|(_, value)| value)
        .chain(expressions.iter().flat_map(|each| each["values"].items()));
    if let Some(value) =
        values.find(|value| value.text().is_some_and(|text| text.len() > 63 || text.contains('/')))
    {
        return Err((
            value.line,
            format!(
                "{:?} is not a label value, which has up to 63 characters and no '/'",
                value.text().unwrap_or_default()
            ),
        ));
    }
    tree.children().try_for_each(selectors)
}

fn has_smaller_holes(block: &Tree<'_>) -> bool {
    let cidr = |tree: &Tree<'_>| parse_cidr(tree.text()?).ok();
    block["except"].items().iter().all(|hole| cidr(hole) != cidr(&block["cidr"]))
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_word)
}

/// A number has no '-', and the letters of a name have been checked already.
fn is_port(text: &str) -> bool {
    text.len() <= 15 && text.split('-').all(|part| !part.is_empty())
}

/// Its characters have been checked already.
fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain)
        && name.len() <= 63
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && !name.contains('/')
}
