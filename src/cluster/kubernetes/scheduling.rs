//! Watches what scheduling depends on.

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::DaemonSet, core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::StorageClass,
};
use kube::{ResourceExt, api::ObjectMeta, runtime::watcher::Config};

use super::{Kubernetes, UNFINISHED_PODS, convert::key};
use crate::{
    cluster::{
        Update, Updates,
        pods::{Budget, Pod},
    },
    fit,
};

fn daemon_set(set: DaemonSet) -> Option<(String, fit::SharedShape)> {
    let (key, template) = (key(&set), set.spec?.template);
    let metadata = ObjectMeta { namespace: set.metadata.namespace, ..template.metadata.unwrap_or_default() };
    Some((key, fit::daemon_shape(core::Pod { metadata, spec: template.spec, status: None }).into()))
}

impl Kubernetes {
    pub(super) fn scheduling_updates(&self) -> Updates {
        let all = Config::default;
        let namespace =
            |space: core::Namespace| Some((fit::symbol(&key(&space)), fit::LabelSet::of([space.labels()])));
        let budget = |budget: PodDisruptionBudget| Some((key(&budget), Budget::of(&budget)));
        let claim = |claim: core::PersistentVolumeClaim| Some((key(&claim), fit::Claim::of(claim)));
        let volume = |volume: core::PersistentVolume| Some((key(&volume), fit::Volume::of(volume)));
        let class = |class: StorageClass| Some((key(&class), fit::StorageClass::of(class)));
        stream::select_all([
            self.watch(all().fields(UNFINISHED_PODS), |pod| Pod::of(&pod)).map_ok(Update::Pods).boxed(),
            self.watch(all(), daemon_set).map_ok(Update::DaemonSets).boxed(),
            self.watch(all(), budget).map_ok(Update::Budgets).boxed(),
            self.watch(all(), namespace).map_ok(Update::Namespaces).boxed(),
            self.watch(all(), claim).map_ok(Update::Claims).boxed(),
            self.watch(all(), volume).map_ok(Update::Volumes).boxed(),
            self.watch(all(), class).map_ok(Update::Classes).boxed(),
        ])
        .boxed()
    }
}
