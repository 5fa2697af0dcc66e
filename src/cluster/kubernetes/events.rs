//! Kubernetes events on pods, Nodes and `NodeGroup` resources.

use k8s_openapi::{api::core::v1 as core, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api,
    api::{ObjectMeta, PostParams},
};

use super::{Kubernetes, if_found};
use crate::{
    cluster::Result,
    model::{RESOURCE_API_VERSION, RESOURCE_KIND, VmName},
    system::clock,
};

pub(crate) enum Regarding<'a> {
    /// `name` is `namespace/name`.
    Pod {
        name: &'a str,
        uid: &'a str,
    },
    Node(&'a VmName),
    /// A `NodeGroup` resource that nodeherd does not follow.
    RefusedResource {
        name: &'a str,
        uid: &'a str,
    },
}

impl Kubernetes {
    pub(super) async fn post_event(&self, subject: Regarding<'_>, reason: &str, message: &str) -> Result<()> {
        let is_refusal = matches!(subject, Regarding::RefusedResource { .. });
        let (api_version, severity) =
            if is_refusal { (RESOURCE_API_VERSION, "Warning") } else { ("v1", "Normal") };
        let (kind, namespace, name, uid) = match subject {
            Regarding::Pod { name, uid } => {
                let (namespace, name) = name.split_once('/').unwrap_or_default();
                ("Pod", Some(namespace), name, uid)
            }
            // The kubelet gives the name for the UID too, so that is what `kubectl describe node` looks for.
            Regarding::Node(name) => ("Node", None, name.as_str(), name.as_str()),
            Regarding::RefusedResource { name, uid } => (RESOURCE_KIND, None, name, uid),
        };
        let now = k8s_openapi::jiff::Timestamp::from_second(clock::now().as_second()).ok().map(Time);
        let event = core::Event {
            metadata: ObjectMeta { generate_name: Some("nodeherd-".into()), ..ObjectMeta::default() },
            involved_object: core::ObjectReference {
                api_version: Some(api_version.into()),
                kind: Some(kind.into()),
                namespace: namespace.map(Into::into),
                name: Some(name.into()),
                uid: Some(uid.into()),
                ..Default::default()
            },
            type_: Some(severity.into()),
            reason: Some(reason.into()),
            message: Some(message.into()),
            source: Some(core::EventSource { component: Some("nodeherd".into()), host: None }),
            count: Some(1),
            first_timestamp: now.clone(),
            last_timestamp: now,
            ..Default::default()
        };
        let events = Api::namespaced(self.client.clone(), namespace.unwrap_or("default"));
        if_found(events.create(&PostParams::default(), &event).await).map(drop)
    }

    /// For an event about something that has happened, whether or not it can be told.
    pub(crate) async fn try_event(&self, subject: Regarding<'_>, reason: &str, message: &str) {
        if let Err(failure) = self.post_event(subject, reason, message).await {
            tracing::warn!(%failure, reason, "cannot leave a Kubernetes event");
        }
    }
}
