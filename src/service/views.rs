//! Turns the service's answers into what the API and the dashboard show.

use super::{ClusterSummary, Request, ZoneSummary};
use crate::{
    api::{ClusterView, VmView, ZoneView},
    model::{Bytes, ConditionStatus, Vm, ZoneMode},
    plan::VmImpact,
};

impl ZoneSummary {
    /// The most that the zone's VMs could hold, if anything limits it.
    pub fn capacity(&self) -> Option<Bytes> {
        [self.settings.max_memory, self.free_memory.map(|free| free + self.usage.held.memory)]
            .into_iter()
            .flatten()
            .min()
    }

    /// The tone of its badge, and one or two words.
    pub fn state(&self) -> (&'static str, String) {
        match self.conditions.0.iter().find(|condition| condition.status != ConditionStatus::True) {
            Some(condition) if condition.status == ConditionStatus::False => {
                ("bad", condition.reason.to_string())
            }
            _ if self.mode == ZoneMode::Draining && self.usage.held.nodes == 0 => ("idle", "Drained".into()),
            _ if self.mode != ZoneMode::Open => ("warn", self.mode.to_string()),
            None if !self.conditions.0.is_empty() => ("good", "Healthy".into()),
            _ => ("idle", "Connecting".into()),
        }
    }
}

impl From<ZoneSummary> for ZoneView {
    fn from(zone: ZoneSummary) -> Self {
        Self {
            name: zone.name,
            provider: zone.settings.provider,
            mode: zone.mode,
            image: zone.settings.image,
            vms: zone.usage.held.nodes,
            cpus: zone.usage.held.cpus,
            memory: zone.usage.held.memory,
            max_memory: zone.settings.max_memory,
            free_memory: zone.free_memory,
            max_launches: zone.settings.max_launches,
            hosts: zone.hosts,
            conditions: zone.conditions,
            orphans: zone.orphans,
            foreign: zone.foreign,
            impact: None,
        }
    }
}

impl From<ClusterSummary> for ClusterView {
    fn from(cluster: ClusterSummary) -> Self {
        Self {
            installation: cluster.installation,
            version: cluster.info.as_ref().map(|info| info.version.to_string()),
            endpoint: cluster.info.and_then(|info| Some(info.join.ok()?.endpoint)),
            nodes: cluster.nodes,
            conditions: cluster.conditions,
        }
    }
}

pub(crate) fn impact_of(request: &Request) -> Option<Vec<VmImpact>> {
    request.impact().map(|impact| impact.vms.clone())
}

impl VmView {
    pub(crate) fn after(vm: Vm, request: &Request) -> Self {
        Self { impact: impact_of(request), ..vm.into() }
    }
}
