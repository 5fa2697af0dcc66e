//! Watches and reads what scheduling depends on.

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
    core::v1 as core,
    node::v1::RuntimeClass,
    policy::v1::PodDisruptionBudget,
    scheduling::v1::PriorityClass,
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass},
};
use kube::{Api, ResourceExt, api::ObjectMeta, runtime::watcher::Config};

use super::{Kubernetes, UNFINISHED_PODS, convert::key, failure, status_code};
use crate::{
    cluster::{
        Result, Update, Updates,
        pods::{Budget, Pod, PodTemplate, workload_name},
    },
    fit,
};

fn daemon_set(set: DaemonSet) -> Option<(String, fit::SharedShape)> {
    let (key, template) = (key(&set), set.spec?.template);
    let metadata = ObjectMeta { namespace: set.metadata.namespace, ..template.metadata.unwrap_or_default() };
    Some((key, fit::daemon_shape(core::Pod { metadata, spec: template.spec, status: None }).into()))
}

fn replica_set(set: ReplicaSet) -> Option<(fit::Symbol, PodTemplate)> {
    let name = workload_name(&set.namespace()?, "ReplicaSet", &set.name_any());
    let requests = fit::template_requests(set.spec?.template?.spec?);
    Some((name, PodTemplate { requests, revision: None }))
}

fn stateful_set(set: StatefulSet) -> Option<(fit::Symbol, PodTemplate)> {
    let name = workload_name(&set.namespace()?, "StatefulSet", &set.name_any());
    let requests = fit::template_requests(set.spec?.template.spec?);
    let revision = set.status.and_then(|status| status.update_revision);
    Some((name, PodTemplate { requests, revision: revision.as_deref().map(fit::symbol) }))
}

impl Kubernetes {
    pub(super) async fn list_admission(&self) -> Result<fit::Admission> {
        let (ranges, runtimes, priorities) = tokio::try_join!(
            self.list_if_allowed::<core::LimitRange>(),
            self.list_if_allowed::<RuntimeClass>(),
            self.list_if_allowed::<PriorityClass>()
        )?;
        let lists = [
            ("limitranges", ranges.is_none()),
            ("runtimeclasses", runtimes.is_none()),
            ("priorityclasses", priorities.is_none()),
        ];
        let mut admission = fit::Admission {
            unread: lists
                .into_iter()
                .filter_map(|(resource, is_unread)| is_unread.then_some(resource))
                .collect(),
            runtime_classes: runtimes.into_iter().flatten().map(|class| (key(&class), class)).collect(),
            priority_classes: priorities.into_iter().flatten().map(|class| (key(&class), class)).collect(),
            ..Default::default()
        };
        ranges.into_iter().flatten().for_each(|range| admission.add_limit_range(range));
        Ok(admission)
    }

    async fn list_if_allowed<K>(&self) -> Result<Option<Vec<K>>>
    where
        K: kube::Resource<DynamicType = ()> + Clone + serde::de::DeserializeOwned + std::fmt::Debug,
    {
        match Api::<K>::all(self.client.clone()).list(&Default::default()).await {
            Err(error) if status_code(&error) == Some(403) => Ok(None),
            listed => listed.map(|list| Some(list.items)).map_err(failure),
        }
    }

    pub(super) fn scheduling_updates(&self) -> Updates {
        let all = Config::default;
        let namespace =
            |space: core::Namespace| Some((fit::symbol(&key(&space)), fit::LabelSet::of([space.labels()])));
        let budget = |budget: PodDisruptionBudget| Some((key(&budget), Budget::of(&budget)));
        let claim = |claim: core::PersistentVolumeClaim| Some((key(&claim), fit::Claim::of(claim)));
        let volume = |volume: core::PersistentVolume| Some((key(&volume), fit::Volume::of(volume)));
        let class = |class: StorageClass| Some((key(&class), fit::StorageClass::of(class)));
        let driver = |driver: CSIDriver| Some((key(&driver), driver.spec.storage_capacity == Some(true)));
        let capacity = |capacity: CSIStorageCapacity| Some((key(&capacity), fit::Capacity::of(capacity)));
        let limits = |node: CSINode| Some((fit::symbol(&key(&node)), fit::attach_limits(&node)));
        stream::select_all([
            self.watch(all().fields(UNFINISHED_PODS), |pod| Pod::of(&pod)).map_ok(Update::Pods).boxed(),
            self.watch(all(), daemon_set).map_ok(Update::DaemonSets).boxed(),
            self.watch(all(), budget).map_ok(Update::Budgets).boxed(),
            self.watch(all(), namespace).map_ok(Update::Namespaces).boxed(),
            self.watch(all(), claim).map_ok(Update::Claims).boxed(),
            self.watch(all(), volume).map_ok(Update::Volumes).boxed(),
            self.watch(all(), class).map_ok(Update::Classes).boxed(),
            self.watch(all(), driver).map_ok(Update::Drivers).boxed(),
            self.watch(all(), capacity).map_ok(Update::Capacities).boxed(),
            self.watch(all(), limits).map_ok(Update::AttachLimits).boxed(),
            self.watch(all(), replica_set).map_ok(Update::ReplicaSets).boxed(),
            self.watch(all(), stateful_set).map_ok(Update::StatefulSets).boxed(),
        ])
        .boxed()
    }
}
