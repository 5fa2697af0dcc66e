//! Watches the resources in which storage systems record where their data is. A cluster may get or lose a system at any time.

use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject},
    runtime::watcher::Config,
};

use super::{convert::key, discovery::api_group, failure};
use crate::{
    cluster::{Change, Changes, ContentChange, ContentChanges, Result},
    model::{Failure, FailureCode, HOSTNAME_LABEL, NodePin, StorageKind},
};

const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const ROOK_DAEMONS: &str = "app in (rook-ceph-osd,rook-ceph-mon)";

type Pins = Changes<(String, Option<NodePin>)>;

/// The API group and the resource whose presence shows that the cluster has the system.
fn resource_of(kind: StorageKind) -> (&'static str, &'static str) {
    match kind {
        StorageKind::LonghornReplica => ("longhorn.io", "replicas"),
        StorageKind::LonghornShard => ("longhorn.io", "shards"),
        StorageKind::RookDaemon => ("ceph.rook.io", "cephclusters"),
        StorageKind::MayastorPool => ("openebs.io", "diskpools"),
        StorageKind::LinstorSatellite => ("piraeus.io", "linstorsatellites"),
    }
}

/// A replica that has failed counts too, because Longhorn salvages one when all have.
pub(crate) fn pin(kind: StorageKind, object: &DynamicObject) -> (String, Option<NodePin>) {
    let spec = &object.data["spec"];
    let by_name =
        |node: Option<&str>| node.filter(|node| !node.is_empty()).map(|node| NodePin::Name(node.into()));
    let pin = match kind {
        StorageKind::LonghornReplica | StorageKind::LonghornShard => by_name(spec["nodeID"].as_str()),
        StorageKind::MayastorPool => by_name(spec["node"].as_str()),
        // The operator deletes a satellite for a mere taint, and by default moves nothing off first.
        StorageKind::LinstorSatellite => match spec["deletionPolicy"].as_str() {
            Some("Evacuate" | "Delete") => by_name(Some(&object.name_any())),
            _ => Some(NodePin::Retained(object.name_any().into())),
        },
        StorageKind::RookDaemon => {
            // Rook can be told to go by another label than the host name. A daemon that can move has no selector.
            let selector = &spec["template"]["spec"]["nodeSelector"];
            let by_label = || {
                let (key, value) = selector.as_object()?.iter().next()?;
                Some(NodePin::Label(key.clone(), value.as_str()?.into()))
            };
            by_name(selector[HOSTNAME_LABEL].as_str()).or_else(by_label)
        }
    };
    (key(object), pin)
}

/// Older versions stop being served, and the preferred version of a group need not have each of its resources.
async fn discover(client: &Client, kind: StorageKind) -> Result<Option<ApiResource>> {
    let (group, plural) = resource_of(kind);
    let resources =
        api_group(client, group).await.map_err(failure)?.map(|group| group.resources_by_stability());
    Ok(resources
        .into_iter()
        .flatten()
        .map(|(resource, _)| resource)
        .find(|resource| resource.plural == plural))
}

fn list_and_watch(client: Client, kind: StorageKind, resource: &ApiResource, config: Config) -> Pins {
    super::watch(Api::all_with(client, resource), config, move |object| Some(pin(kind, &object)))
}

/// Gives the listing, and the watch that follows it if the cluster has anything to watch.
async fn open(
    client: &Client,
    kind: StorageKind,
) -> Result<(Change<(String, Option<NodePin>)>, Option<Pins>)> {
    let none = || Ok((Change::All(Vec::new()), None));
    let mut pins = match kind {
        // An OSD that has been drained has no pod, but still has its Deployment.
        StorageKind::RookDaemon => {
            let deployments = ApiResource::erase::<Deployment>(&());
            list_and_watch(client.clone(), kind, &deployments, Config::default().labels(ROOK_DAEMONS))
        }
        _ => match discover(client, kind).await? {
            Some(resource) => list_and_watch(client.clone(), kind, &resource, Config::default()),
            None => return none(),
        },
    };
    match pins.next().await {
        Some(Ok(listing)) => Ok((listing, Some(pins))),
        Some(Err(_)) if discover(client, kind).await?.is_none() => none(),
        Some(Err(failure)) => Err(failure),
        None => Err(FailureCode::ClusterUnreachable.because("the watch gave no listing")),
    }
}

enum State {
    Unopened,
    Watching(Pins),
    Closed,
}

/// Only an outage of the whole cluster ends it. A system that cannot be read holds nodes, and stops nothing else.
pub(super) fn watch(client: Client, kind: StorageKind) -> ContentChanges {
    let unread = move |failure: Failure| match failure.code {
        FailureCode::ClusterUnreachable => Err(failure),
        _ => Ok(ContentChange::Storage(kind, Err(failure.message))),
    };
    let next = move |(client, state): (Client, State)| async move {
        match state {
            State::Unopened => {}
            State::Closed => tokio::time::sleep(LOOK_INTERVAL).await,
            State::Watching(mut pins) => match pins.next().await {
                Some(Ok(change)) => {
                    return Some((
                        Ok(ContentChange::Storage(kind, Ok(change))),
                        (client, State::Watching(pins)),
                    ));
                }
                // The listing that follows tells why.
                _ => tokio::time::sleep(super::RESUME_PAUSE).await,
            },
        }
        Some(match open(&client, kind).await {
            Ok((listing, pins)) => {
                let state = pins.map_or(State::Closed, State::Watching);
                (Ok(ContentChange::Storage(kind, Ok(listing))), (client, state))
            }
            Err(failure) => (unread(failure), (client, State::Closed)),
        })
    };
    stream::unfold((client, State::Unopened), next).boxed()
}
