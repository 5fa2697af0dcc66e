//! Reads where a workload's pods may run, and which folders of a node and which claims they write to.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

use super::mounts::host_paths;
use crate::{
    fit::{Host, NodeRules, shape_of},
    model::{CONFIRM_PIN, HostPath, Node, Owner, VmName, WARM_TAINT, WorkloadPin},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Template {
    pub host_paths: Vec<HostPath>,
    pub scratch_paths: Vec<HostPath>,
    /// As `namespace/name`.
    pub claims: Vec<String>,
    /// It has only the fields that choose nodes, because the others may hold secrets.
    placement: Box<core::PodSpec>,
}

impl Template {
    pub fn read(template: &core::PodTemplateSpec, owner: &Owner) -> Self {
        let pod = core::Pod {
            metadata: template.metadata.clone().unwrap_or_default(),
            spec: template.spec.clone(),
            status: None,
        };
        let paths = host_paths(&pod, owner);
        let core::PodSpec { node_name, node_selector, affinity, volumes, .. } = pod.spec.unwrap_or_default();
        let claims = volumes.into_iter().flatten().filter_map(|volume| volume.persistent_volume_claim);
        let claims = claims.map(|claim| format!("{}/{}", owner.namespace, claim.claim_name)).collect();
        let placement = Box::new(core::PodSpec { node_name, node_selector, affinity, ..Default::default() });
        Self { host_paths: paths.data, scratch_paths: paths.scratch, claims, placement }
    }

    pub fn may_write(&self) -> bool {
        !(self.host_paths.is_empty() && self.claims.is_empty())
    }

    fn node_rules(&self) -> NodeRules {
        shape_of(&core::Pod { spec: Some(*self.placement.clone()), ..Default::default() }).node_rules
    }

    /// `None` unless it lists the only nodes that its pods may run on.
    pub fn named_nodes(&self) -> Option<BTreeSet<String>> {
        let named = self.placement.node_name.clone().map(|name| [name].into());
        named.or_else(|| self.node_rules().named_nodes())
    }

    /// `annotations` are those of the workload.
    pub fn pin(&self, annotations: &BTreeMap<String, String>) -> Option<WorkloadPin> {
        Some(WorkloadPin { nodes: self.named_nodes()?, confirmation: annotations.get(CONFIRM_PIN).cloned() })
    }

    /// Any taint but that of a warm VM may have come since its pods ran. Those `without_node` may have had any labels.
    pub fn allowed_vms<'a>(
        &self,
        nodes: impl Iterator<Item = &'a Node>,
        without_node: &'a [VmName],
    ) -> impl Iterator<Item = (&'a VmName, Option<&'a Node>)> {
        let (rules, named) = (self.node_rules(), self.named_nodes());
        let matching = nodes.filter(move |node| {
            node.name.is_vm()
                && self.placement.node_name.as_ref().is_none_or(|name| name == node.name.as_str())
                && rules.matches(&Host::of(node))
                && !node.taints.iter().any(|taint| taint.key == WARM_TAINT)
        });
        let is_named = move |vm: &&VmName| named.as_ref().is_none_or(|names| names.contains(vm.as_str()));
        let unlabelled = without_node.iter().filter(is_named).map(|name| (name, None));
        matching.map(|node| (&node.name, Some(node))).chain(unlabelled)
    }

    /// The same paths and claims, on whichever nodes an unknown earlier template may have allowed.
    pub fn anywhere(&self) -> Self {
        Self { placement: Box::default(), ..self.clone() }
    }
}
