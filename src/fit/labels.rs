//! Reads Kubernetes' label selectors.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

pub use crate::model::selector::{Operator, Requirement, Selector};

impl Selector {
    pub fn read(selector: &LabelSelector) -> Result<Self, String> {
        let mut all = Self::pairs(selector.match_labels.as_ref());
        for rule in selector.match_expressions.iter().flatten() {
            all.0.push(Requirement::read(&rule.key, &rule.operator, rule.values.as_ref())?);
        }
        Ok(all)
    }
}
