//! A node group, with its status.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    model::{Caller, Conditions, Deferred, Definition, Group, Role, SecretKey, UsualTimes, VmName},
    plan::VmImpact,
};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = NodeGroup)]
pub struct GroupView {
    #[serde(flatten)]
    pub definition: Definition,
    pub status: GroupStatus,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct GroupStatus {
    pub target_size: u32,
    pub ready: u32,
    /// Parked VMs.
    pub warm: u32,
    pub out_of_date: u32,
    /// Pending pods that fit the group, and for which it cannot add a node. The condition `RoomForPods` says why.
    #[serde(default)]
    pub blocked_pods: u32,
    pub paused: bool,
    /// It was made for pending pods, and is deleted once it stays empty.
    pub provisioned: bool,
    /// The group comes from this resource, and only that can change its definition or delete it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resource: Option<super::ResourceView>,
    /// The Secret from which a resource has given it its `cloudInit`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cloud_init_secret: Option<SecretKey>,
    /// It has a `cloudInit` that this caller may not read.
    pub cloud_init_hidden: bool,
    /// In the reply to an edit, a resize or a roll, also to a dry run: the VMs that are to be replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replaces: Option<Vec<VmName>>,
    /// As `replaces`: the VMs that this change takes away.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub removes: Option<Vec<VmName>>,
    /// In the reply to a dry run: what the change does to each VM, what would be lost, and what holds it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub impact: Option<Vec<VmImpact>>,
    /// A webhook's scale-down that waits out the cool-down.
    pub deferred: Option<Deferred>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduled: Option<super::Scheduled>,
    /// Seconds that each step of a join has lately taken.
    pub usual_times: UsualTimes,
    /// The same for VMs from the warm pool.
    pub usual_resume: UsualTimes,
    /// Grows with every change that a caller makes. It is the `ETag`.
    pub generation: u64,
    pub created_at: Timestamp,
    pub conditions: Conditions,
}

impl GroupView {
    pub fn new(mut group: Group, caller: &Caller) -> Self {
        let cloud_init_hidden = group.definition.cloud_init.take_if(|_| !caller.is(Role::Admin)).is_some();
        let scheduled = super::Scheduled::of(&group);
        let resource = super::ResourceView::of(&group);
        let Group {
            definition,
            target,
            ready,
            warm,
            out_of_date,
            blocked_pods,
            paused,
            provisioned,
            generation,
            created_at,
            usual_times,
            usual_resume,
            deferred,
            conditions,
            cloud_init_secret,
            ..
        } = group;
        Self {
            definition,
            status: GroupStatus {
                target_size: target,
                ready,
                warm,
                out_of_date,
                blocked_pods,
                paused,
                provisioned,
                resource,
                cloud_init_secret,
                cloud_init_hidden,
                replaces: None,
                removes: None,
                impact: None,
                deferred,
                scheduled,
                usual_times,
                usual_resume,
                generation,
                created_at,
                conditions,
            },
        }
    }
}
