//! Groups as Cluster Autoscaler sees them. Groups that it does not scale do not exist for it.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError},
};

use super::{Error, Request, Result, Service};
use crate::model::{Caller, Group, GroupName, Phase, Role, ScaledBy, Vm, Wait, WaitReason};

/// By group: the store's version, and the instances at that version. The autoscaler asks every few seconds.
pub(super) type InstanceCache = Mutex<HashMap<GroupName, (u64, Arc<[Instance]>)>>;

pub struct Instance {
    pub provider_id: String,
    pub phase: Phase,
    /// The code and the cause, if the autoscaler should give up on it and try another group.
    pub error: Option<(String, String)>,
}

fn is_autoscaled(group: &Group) -> bool {
    group.definition.scaled_by == ScaledBy::ClusterAutoscaler && !group.deleting
}

fn error_of(vm: &Vm, group: &Group) -> Option<(String, String)> {
    use WaitReason::*;
    if let Some(failure) = vm.failure.as_ref().filter(|_| vm.slot() == crate::model::Slot::Reserved) {
        return Some((failure.code.to_string(), failure.message.clone()));
    }
    // Giving up lowers the target, which is wrong for a surge and impossible at the minimum.
    let may_be_dropped =
        vm.phase() == Phase::Pending && group.replacing == 0 && group.target > group.min_size();
    let is_stuck =
        |wait: &&Wait| matches!(wait.reason, NoZoneAvailable | PolicyLimit | NoBootstrapData | GroupPaused);
    vm.wait
        .as_ref()
        .filter(|wait| may_be_dropped && is_stuck(wait))
        .map(|wait| (wait.reason.to_string(), wait.message.clone()))
}

impl Request {
    pub fn by_cluster_autoscaler() -> Self {
        Self {
            scaled_by: Some(ScaledBy::ClusterAutoscaler),
            ..Self::by(Caller::internal("cluster-autoscaler", Role::Scaler))
        }
    }
}

impl Service {
    pub async fn autoscaled_groups(&self) -> Result<Vec<Group>> {
        Ok(self.store.read().await?.all_groups().await?.into_iter().filter(is_autoscaled).collect())
    }

    pub async fn autoscaled_group(&self, name: &GroupName) -> Result<Group> {
        Some(self.group(name).await?)
            .filter(is_autoscaled)
            .ok_or_else(|| Error::NodeGroupNotFound(name.clone()))
    }

    pub async fn vm_with_provider_id(&self, id: &str) -> Result<Option<Vm>> {
        Ok(self.store.read().await?.vm_with_provider_id(id).await?)
    }

    pub async fn autoscaled_group_of(&self, provider_id: &str) -> Result<Option<Group>> {
        let mut tx = self.store.read().await?;
        let Some(vm) = tx.vm_with_provider_id(provider_id).await?.filter(|vm| !vm.is_of_pool()) else {
            return Ok(None);
        };
        Ok(tx.group(&vm.group).await?.filter(is_autoscaled))
    }

    pub async fn instances(&self, name: &GroupName) -> Result<Arc<[Instance]>> {
        let cache = || self.instances.lock().unwrap_or_else(PoisonError::into_inner);
        let version = *self.store.watch_changes().borrow();
        if let Some((_, instances)) = cache().get(name).filter(|(cached, _)| *cached == version) {
            return Ok(instances.clone());
        }
        let mut tx = self.store.read().await?;
        let group = tx
            .group(name)
            .await?
            .filter(is_autoscaled)
            .ok_or_else(|| Error::NodeGroupNotFound(name.clone()))?;
        let mut errors = HashMap::new();
        for phase in [Phase::Failed, Phase::Pending] {
            let filter =
                super::VmFilter { group: Some(name.clone()), phase: Some(phase), ..Default::default() };
            let vms = tx.vms(&filter, "", u32::MAX).await?;
            errors.extend(vms.iter().filter_map(|vm| Some((vm.provider_id.clone(), error_of(vm, &group)?))));
        }
        let instance =
            |(provider_id, phase)| Instance { error: errors.remove(&provider_id), provider_id, phase };
        let instances: Arc<[Instance]> = tx.provider_ids(name).await?.into_iter().map(instance).collect();
        let mut cache = cache();
        cache.retain(|_, (cached, _)| *cached >= version);
        cache.insert(name.clone(), (version, instances.clone()));
        Ok(instances)
    }
}
