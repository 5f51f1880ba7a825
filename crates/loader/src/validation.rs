//! The API server's rules for a policy that no verdict rests on. A policy that breaks one can be enforced
//! from a file, but not applied to a cluster.

use policy::{names, parse_cidr};

use crate::{error::Error, manifest::Manifest, spelling::NAMESPACE_RULE, yaml::Tree};

/// Of a ClusterNetworkPolicy's rules, and of each list in one.
const MAX_ENTRIES: usize = 25;
const NAME_RULE: &str =
    "a name has up to 253 lower-case letters, digits, '-' and '.', with no '-' or '.' at an end";
const PORT_RULE: &str = "a port name has up to 15 characters, with '-' only between letters or digits";
const KEY_RULE: &str = "a label key, which has up to 63 characters after an optional DNS prefix and '/'";
const VALUE_RULE: &str = "a label value, which has up to 63 characters and no '/'";

pub fn violations(manifest: &Manifest<'_>) -> Vec<Error> {
    let mut errors = Vec::new();
    let mut require = |pattern: &str, holds: &dyn Fn(&Tree<'_>) -> bool, rule: &str| {
        let broken = manifest.tree.find(pattern).into_iter().filter(|(_, value)| !holds(value));
        errors.extend(broken.map(|(path, value)| manifest.error_at(value, format!("{path}: {rule}"))));
    };
    let text = |holds: fn(&str) -> bool| move |value: &Tree<'_>| value.name().is_none_or(|text| holds(&text));
    let is_port = text(|port| !names::looks_like_port_name(port) || names::is_port_name(port));
    require("metadata.name", &text(names::is_dns_subdomain), NAME_RULE);
    require("metadata.namespace", &text(names::is_dns_label), NAMESPACE_RULE);
    require("spec.policyTypes", &|types| types.items().len() <= 2, "there are at most two");
    for (rules, peers) in [("spec.ingress", "spec.ingress[].from"), ("spec.egress", "spec.egress[].to")] {
        require(&format!("{rules}[].ports[].port"), &is_port, PORT_RULE);
        require(
            &format!("{peers}[].ipBlock"),
            &has_smaller_holes,
            "an `except` must be smaller than the `cidr`",
        );
        if manifest.kind == "ClusterNetworkPolicy" {
            let rule = format!("there are at most {MAX_ENTRIES} entries");
            for list in [rules, &format!("{rules}[].protocols"), &format!("{peers}[].networks"), peers] {
                require(list, &|list| list.items().len() <= MAX_ENTRIES, &rule);
            }
            let is_short = text(|name| name.chars().count() <= 100);
            require(&format!("{rules}[].name"), &is_short, "a rule's name has up to 100 characters");
        }
    }
    check_selectors(manifest, &manifest.tree["spec"], &mut errors);
    errors
}

fn check_selectors(manifest: &Manifest<'_>, tree: &Tree<'_>, errors: &mut Vec<Error>) {
    let (labels, expressions) = (tree["matchLabels"].fields(), tree["matchExpressions"].items());
    let keys = expressions.iter().map(|each| (each["key"].text().unwrap_or_default(), each));
    for (key, field) in labels.iter().map(|(key, value)| (&**key, value)).chain(keys) {
        if !names::is_qualified_name(key) {
            errors.push(manifest.error_at(field, format!("{key:?} is not {KEY_RULE}")));
        }
    }
    let values = expressions.iter().flat_map(|each| each["values"].items());
    for field in labels.iter().map(|(_, value)| value).chain(values) {
        if let Some(value) = field.text().filter(|value| !names::is_label_value(value)) {
            errors.push(manifest.error_at(field, format!("{value:?} is not {VALUE_RULE}")));
        }
    }
    tree.children().for_each(|child| check_selectors(manifest, child, errors));
}

fn has_smaller_holes(block: &Tree<'_>) -> bool {
    let cidr = |tree: &Tree<'_>| parse_cidr(tree.text()?).ok();
    block["except"].items().iter().all(|hole| cidr(hole) != cidr(&block["cidr"]))
}
