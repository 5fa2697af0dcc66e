//! Reads where a workload's pods may run, and which folders of a node they write to.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1 as core;

use super::mounts::host_paths;
use crate::{
    fit::{Host, NodeRules, shape_of},
    model::{HostPath, Node, Owner, PodTemplate, WARM_TAINT},
};

#[derive(Clone, Debug)]
pub(super) struct Template {
    pub host_paths: Vec<HostPath>,
    scratch_paths: Vec<HostPath>,
    node_name: Option<String>,
    node_rules: NodeRules,
}

impl Template {
    pub fn read(template: &core::PodTemplateSpec, owner: &Owner) -> Self {
        let pod = core::Pod {
            metadata: template.metadata.clone().unwrap_or_default(),
            spec: template.spec.clone(),
            status: None,
        };
        let paths = host_paths(&pod, owner);
        Self {
            host_paths: paths.data,
            scratch_paths: paths.scratch,
            node_rules: shape_of(&pod).node_rules,
            node_name: pod.spec.and_then(|spec| spec.node_name),
        }
    }

    pub fn if_writing(self) -> Option<Self> {
        (!self.host_paths.is_empty()).then_some(self)
    }

    /// `None` unless it lists the only nodes that its pods may run on.
    pub fn named_nodes(&self) -> Option<BTreeSet<String>> {
        self.node_name.clone().map(|name| [name].into()).or_else(|| self.node_rules.named_nodes())
    }

    /// Any taint but that of a warm VM may have come since.
    pub fn may_run_on(&self, node: &Node) -> bool {
        self.node_name.as_ref().is_none_or(|name| name == node.name.as_str())
            && self.node_rules.matches(&Host::of(node))
            && !node.taints.iter().any(|taint| taint.key == WARM_TAINT)
    }

    /// The same paths, on whichever nodes an unknown earlier template may have allowed.
    pub fn anywhere(&self) -> Self {
        Self { node_name: None, node_rules: NodeRules::default(), ..self.clone() }
    }
}

impl From<Template> for PodTemplate {
    fn from(template: Template) -> Self {
        Self { named_nodes: template.named_nodes(), scratch_paths: template.scratch_paths }
    }
}
