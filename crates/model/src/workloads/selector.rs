//! Selectors of pods, namespaces and nodes, in Kubernetes' own JSON.

use serde::Deserialize;

use crate::Labels;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
    /// One that a newer Kubernetes has. It matches nothing.
    #[default]
    #[serde(other)]
    Other,
}

/// An empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    pub match_labels: Labels,
    pub match_expressions: Vec<Requirement>,
}

/// An empty one matches nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeTerm {
    pub match_expressions: Vec<Requirement>,
    /// The only field is the node's name.
    pub match_fields: Vec<Requirement>,
}

impl Requirement {
    pub fn new(key: &str, operator: Operator, values: &[&str]) -> Self {
        let values = values.iter().map(|&value| value.into()).collect();
        Self { key: key.into(), operator, values }
    }

    fn admits(&self, value: Option<&str>) -> bool {
        let listed = || value.is_some_and(|value| self.values.iter().any(|own| own == value));
        let numbers = || value?.parse::<i64>().ok().zip(self.values.first()?.parse::<i64>().ok());
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(own, bound)| own > bound),
            Operator::Lt => numbers().is_some_and(|(own, bound)| own < bound),
            Operator::Other => false,
        }
    }

    fn matches(&self, labels: &Labels) -> bool {
        self.admits(labels.get(&self.key).map(String::as_str))
    }
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|rule| rule.matches(labels))
    }

    /// A label, and values of which whatever it matches has one.
    pub fn anchor(&self) -> Option<(&str, &[String])> {
        let exact = self.match_labels.iter().next_back();
        exact.map(|(key, value)| (key.as_str(), std::slice::from_ref(value))).or_else(|| {
            let rule = self.match_expressions.iter().find(|rule| rule.operator == Operator::In)?;
            Some((&rule.key, &rule.values))
        })
    }
}

impl NodeTerm {
    pub fn matches(&self, name: &str, labels: &Labels) -> bool {
        (!self.match_expressions.is_empty() || !self.match_fields.is_empty())
            && self.match_expressions.iter().all(|rule| rule.matches(labels))
            && self.match_fields.iter().all(|rule| rule.admits(Some(name)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_operator_treats_a_missing_label_as_kubernetes_does() {
        use Operator::{DoesNotExist, Exists, Gt, In, Lt, NotIn};
        let cases = [
            (In, [true, false, false]),
            (NotIn, [false, true, true]),
            (Exists, [true, true, false]),
            (DoesNotExist, [false, false, true]),
            (Gt, [false, true, false]),
            (Lt, [false, false, false]),
        ];
        for (operator, expected) in cases {
            let rule = Requirement::new("cores", operator, &["8"]);
            assert_eq!([Some("8"), Some("16"), None].map(|value| rule.admits(value)), expected);
        }
        assert!(!NodeTerm::default().matches("web-01", &Labels::new()));
    }
}
