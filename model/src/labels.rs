//! Labels and the selectors that match them.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Text;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Labels(Arc<[(Text, Text)]>);

impl Labels {
    pub fn get(&self, key: &str) -> Option<&Text> {
        let index = self.0.binary_search_by(|(other, _)| other.as_str().cmp(key)).ok()?;
        Some(&self.0[index].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Text)> {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Into<Text>, V: Into<Text>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(labels: I) -> Self {
        let sorted: BTreeMap<Text, Text> =
            labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        Self(sorted.into_iter().collect())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Requirement {
    pub key: Text,
    pub operator: Operator,
    pub values: Vec<Text>,
}

impl Requirement {
    pub fn equals(key: impl Into<Text>, value: impl Into<Text>) -> Self {
        Self { key: key.into(), operator: Operator::In, values: vec![value.into()] }
    }

    /// Whether a label with this value, or an absent one, meets the requirement. Nothing meets a malformed requirement.
    pub fn allows(&self, value: Option<&Text>) -> bool {
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let order = |bound: &Text| Some(value?.parse::<i64>().ok()?.cmp(&bound.parse().ok()?));
        match (self.operator, &self.values[..]) {
            (Operator::In, _) => listed(),
            (Operator::NotIn, [_, ..]) => !listed(),
            (Operator::Exists, []) => value.is_some(),
            (Operator::DoesNotExist, []) => value.is_none(),
            (Operator::Gt, [bound]) => order(bound).is_some_and(|order| order.is_gt()),
            (Operator::Lt, [bound]) => order(bound).is_some_and(|order| order.is_lt()),
            _ => false,
        }
    }
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Selector(pub Vec<Requirement>);

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.allows(labels.get(&requirement.key)))
    }

    /// The requirements that list the values which they allow.
    pub fn listings(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|requirement| requirement.operator == Operator::In)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().map(|requirement| &requirement.key)
    }
}

#[cfg(test)]
mod tests {
    use super::Operator::*;
    use super::*;

    #[test]
    fn operators_follow_kubernetes() {
        let cases: &[(Operator, &[&str], Option<&str>, bool)] = &[
            (In, &["a", "b"], Some("b"), true),
            (In, &["a"], None, false),
            (In, &[""], None, false),
            (NotIn, &["a"], None, true),
            (NotIn, &["a"], Some("a"), false),
            (NotIn, &[], Some("a"), false),
            (Exists, &[], Some(""), true),
            (Exists, &["a"], Some("a"), false),
            (DoesNotExist, &[], None, true),
            (DoesNotExist, &[], Some("a"), false),
            (Gt, &["9"], Some("10"), true),
            (Gt, &["10"], Some("10"), false),
            (Gt, &["1", "2"], Some("10"), false),
            (Lt, &["10"], Some("9"), true),
            (Lt, &["10"], Some("9.5"), false),
            (Lt, &["10"], None, false),
            (Unknown, &["a"], Some("a"), false),
        ];
        for &(operator, values, label, expected) in cases {
            let values = values.iter().copied().map(Text::from).collect();
            let requirement = Requirement { key: "k".into(), operator, values };
            let allowed = requirement.allows(label.map(Text::from).as_ref());
            assert_eq!(allowed, expected, "{requirement:?} on {label:?}");
        }
    }
}
