//! What an operator declares of a node group. `validate/definition.rs` reads and checks it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{
    Disruption, DrainRules, GroupLimits, GroupName, Headroom, KubernetesVersion, Labels, MachineTypeName,
    Mount, Placement, Portion, Repair, ScaleDown, Schedule, Sizing, Taint, ZoneName, ZoneOrder,
};

/// Who sets a group's target. A person always may.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "camelCase")]
#[strum(serialize_all = "camelCase")]
pub enum ScaledBy {
    /// REST, the dashboard and webhooks.
    #[default]
    Api,
    ClusterAutoscaler,
    /// nodeherd itself, from the pods that cannot be scheduled.
    PendingPods,
}

/// What a group's VMs look like, and the bounds on how many there are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Definition {
    pub name: GroupName,
    /// A machine type from the configuration. Changing it replaces the VMs.
    pub machine_type: MachineTypeName,
    /// Zones from the configuration. The VMs in a zone that is taken off the list are replaced in the others.
    #[schema(min_items = 1)]
    pub zones: Vec<ZoneName>,
    /// `balanced` spreads VMs evenly. `ordered` uses a later zone only when the earlier ones are full.
    #[serde(default)]
    pub zone_order: ZoneOrder,
    /// `spread` puts each VM on a different physical host.
    #[serde(default)]
    pub placement: Placement,
    /// The highest target size.
    #[schema(maximum = 50000)]
    pub max_size: u32,
    /// The lowest target size. A new group starts at it.
    #[serde(default)]
    pub min_size: u32,
    #[serde(default)]
    pub scaled_by: ScaledBy,
    /// VMs that are kept joined and parked, beside the target, for scale-ups to take first.
    #[serde(default)]
    #[schema(maximum = 1000)]
    pub warm_pool: u32,
    /// Which nodes a `pendingPods` group gives up, and when.
    #[serde(default)]
    pub scale_down: ScaleDown,
    /// Makes each VM for pending pods as large as they need.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sizing: Option<Sizing>,
    #[serde(default, skip_serializing_if = "GroupLimits::is_none")]
    pub limits: GroupLimits,
    /// Of the groups that a pod fits, the one with the highest is tried first.
    #[serde(default)]
    #[schema(maximum = 100)]
    pub weight: u32,
    /// While one is active, it raises `minSize` or `warmPool`. Of several, the highest counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub schedules: Vec<Schedule>,
    /// Room that a `pendingPods` group keeps free for pods that are not there yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headroom: Option<Headroom>,
    /// VMs are replaced in the last tenth of this time, the oldest first.
    #[serde(default, with = "crate::model::in_days", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, examples("30d"))]
    pub max_age: Option<Duration>,
    #[serde(default, skip_serializing_if = "Disruption::is_none")]
    pub disruption: Disruption,
    /// Extra machines while VMs are replaced. Default 1.
    #[schema(required = false)]
    pub max_surge: Portion,
    /// Nodes that may be missing while VMs are replaced. Default 0.
    #[schema(required = false)]
    pub max_unavailable: Portion,
    /// What is done about unhealthy nodes.
    #[serde(default)]
    pub repair: Repair,
    /// What may hold up a node's removal.
    #[serde(default)]
    pub drain: DrainRules,
    /// Labels of the Nodes. An edit changes them on the existing Nodes.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    /// Taints of the Nodes. An edit changes them on the existing Nodes.
    #[serde(default)]
    pub taints: Vec<Taint>,
    /// Set at registration, for something else to remove. The VM is Ready once they are gone.
    #[serde(default)]
    pub startup_taints: Vec<Taint>,
    /// Kubelet flags, without the leading dashes.
    #[serde(default)]
    pub kubelet_args: BTreeMap<String, String>,
    /// The version that new VMs install. Default: the cluster's.
    #[schema(value_type = Option<String>, examples("1.34"))]
    pub kubernetes_version: Option<KubernetesVersion>,
    /// An image or an alias of the zone. Default: the zone's image.
    pub image: Option<String>,
    /// Cloud-config, a `#!` script, a Jinja template or a MIME archive. Only admins can read it back.
    pub cloud_init: Option<String>,
    /// Host folders to mount in each VM. Only in Multipass zones.
    #[serde(default)]
    pub mounts: Vec<Mount>,
}

impl Default for Definition {
    fn default() -> Self {
        Self {
            name: GroupName::default(),
            machine_type: MachineTypeName::default(),
            zones: Vec::new(),
            zone_order: ZoneOrder::default(),
            placement: Placement::default(),
            max_size: 0,
            min_size: 0,
            scaled_by: ScaledBy::default(),
            warm_pool: 0,
            scale_down: ScaleDown::default(),
            sizing: None,
            limits: GroupLimits::default(),
            weight: 0,
            schedules: Vec::new(),
            headroom: None,
            max_age: None,
            disruption: Disruption::default(),
            max_surge: Portion::ONE,
            max_unavailable: Portion::NONE,
            repair: Repair::default(),
            drain: DrainRules::default(),
            labels: Labels::new(),
            taints: Vec::new(),
            startup_taints: Vec::new(),
            kubelet_args: BTreeMap::new(),
            kubernetes_version: None,
            image: None,
            cloud_init: None,
            mounts: Vec::new(),
        }
    }
}

impl Definition {
    /// Names only: the values may be secret.
    pub fn changed_fields(&self, new: &Self) -> Vec<String> {
        let (old, new) = (serde_json::json!(self), serde_json::json!(new));
        let keys = |all: &serde_json::Value| -> Vec<String> {
            all.as_object().into_iter().flat_map(|all| all.keys().cloned()).collect()
        };
        let dropped = keys(&old).into_iter().filter(|key| new.get(key).is_none());
        keys(&new).into_iter().chain(dropped).filter(|key| old[key] != new[key]).collect()
    }
}

impl Definition {
    pub(crate) fn has_evicting_taint_beside(&self, has: &[Taint]) -> bool {
        self.evicting_taints_beside(has).next().is_some()
    }

    /// The taints that would kill pods past their budgets, if they were put on the node as it is.
    pub(crate) fn evicting_taints_beside<'a>(&'a self, has: &'a [Taint]) -> impl Iterator<Item = &'a Taint> {
        self.taints
            .iter()
            .filter(|taint| taint.effect == crate::model::TaintEffect::NoExecute && !has.contains(taint))
    }
}
