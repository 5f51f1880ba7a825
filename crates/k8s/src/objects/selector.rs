use std::collections::{BTreeMap, BTreeSet};

use policy::{Id, Name, PodSelector, Requirement, Selector};
use serde::Deserialize;

use crate::fault::{Fault, each};

/// Unknown fields are refused: a misspelt one would leave a selector that matches everything.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a label selector")]
pub struct LabelSelector {
    match_labels: Option<BTreeMap<Name, Name>>,
    match_expressions: Option<Vec<Expression>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an expression with a key and an operator")]
struct Expression {
    key: Name,
    operator: Operator,
    values: Option<BTreeSet<Name>>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl LabelSelector {
    /// `field` is where the selector stands.
    pub fn convert(self, field: &str) -> Result<Selector, Fault> {
        let expressions: Vec<_> = each("matchExpressions", self.match_expressions, Expression::convert)
            .map_err(|fault| fault.under(field))?;
        let labels =
            self.match_labels.into_iter().flatten().map(|(key, value)| Requirement::equals(key, value));
        Ok(labels.chain(expressions).collect())
    }
}

impl Expression {
    fn convert(self) -> Result<Requirement, Fault> {
        let operator = match (self.operator, self.values.filter(|values| !values.is_empty())) {
            (Operator::In, Some(values)) => policy::Operator::In(values),
            (Operator::NotIn, Some(values)) => policy::Operator::NotIn(values),
            (Operator::Exists, None) => policy::Operator::Exists,
            (Operator::DoesNotExist, None) => policy::Operator::DoesNotExist,
            (_, None) => return Err(Fault::at("values", "In and NotIn need at least one value")),
            (_, Some(_)) => return Err(Fault::at("values", "Exists and DoesNotExist take no values")),
        };
        Ok(Requirement { key: self.key, operator })
    }
}

/// The pods that match a selector in a NetworkPolicy's own namespace.
pub(super) fn in_namespace(policy: &Id, pods: Selector) -> PodSelector {
    PodSelector { namespaces: Selector::namespace(policy.namespace.clone()), pods }
}

/// The `pods` of a ClusterNetworkPolicy's subject or peer.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a namespaceSelector and a podSelector")]
pub(super) struct Pods {
    namespace_selector: Option<LabelSelector>,
    pod_selector: LabelSelector,
}

pub(super) fn in_namespaces(namespaces: LabelSelector) -> Result<PodSelector, Fault> {
    Ok(PodSelector { namespaces: namespaces.convert("namespaces")?, ..PodSelector::default() })
}

impl Pods {
    pub fn convert(self) -> Result<PodSelector, Fault> {
        let convert =
            |selector: LabelSelector, field| selector.convert(field).map_err(|fault| fault.under("pods"));
        Ok(PodSelector {
            namespaces: convert(self.namespace_selector.unwrap_or_default(), "namespaceSelector")?,
            pods: convert(self.pod_selector, "podSelector")?,
        })
    }
}
