//! One page of a listing.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    autoscale::{NodeNote, Outcome},
    model::{
        Bytes, Caller, Conditions, Deferred, Definition, Failure, Group, GroupName, InstallationId,
        MachineType, MachineTypeName, Orphan, Phase, ProviderKind, Role, Steps, Token, UsualTimes, Vm,
        VmName, Wait, ZoneMode, ZoneName,
    },
    plan::{HoldView, VmImpact},
    service::{ClusterSummary, Page, Request, ZoneSummary},
};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct List<T> {
    pub items: Vec<T>,
    /// Pass it as `after` for the next page.
    #[schema(required)]
    pub next: Option<String>,
}

impl<T> List<T> {
    pub fn of<R>(page: Page<R>, view: impl Fn(R) -> T) -> Self {
        Self { items: page.items.into_iter().map(view).collect(), next: page.next }
    }
}
