//! Watches what scheduling depends on, and answers pods with events.

use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::DaemonSet, core::v1 as core, policy::v1::PodDisruptionBudget, storage::v1::StorageClass,
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, PostParams},
    runtime::watcher::Config,
};

use super::{Kubernetes, UNFINISHED_PODS, if_found};
use crate::{
    clock,
    cluster::{
        Result, Update, Updates,
        pods::{Budget, Pod},
    },
    fit,
};

fn key(object: &impl ResourceExt) -> String {
    object.namespace().map_or(object.name_any(), |namespace| format!("{namespace}/{}", object.name_any()))
}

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

    pub(super) async fn post_event(&self, pod: &Pod, reason: &str, message: &str) -> Result<()> {
        let (namespace, name) = pod.name.split_once('/').unwrap_or_default();
        let now = k8s_openapi::jiff::Timestamp::from_second(clock::now().as_second()).ok().map(Time);
        let event = core::Event {
            metadata: ObjectMeta { generate_name: Some("nodeherd-".into()), ..ObjectMeta::default() },
            involved_object: core::ObjectReference {
                api_version: Some("v1".into()),
                kind: Some("Pod".into()),
                namespace: Some(namespace.into()),
                name: Some(name.into()),
                uid: Some(pod.uid.to_string()),
                ..Default::default()
            },
            type_: Some("Normal".into()),
            reason: Some(reason.into()),
            message: Some(message.into()),
            source: Some(core::EventSource { component: Some("nodeherd".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        if_found(Api::namespaced(self.client.clone(), namespace).create(&PostParams::default(), &event).await)
            .map(drop)
    }
}
