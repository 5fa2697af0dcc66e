//! Secrets that are shown once.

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
pub struct NewToken {
    #[serde(flatten)]
    pub details: Token,
    /// The secret. It is shown this once.
    pub token: String,
    /// Such as a group that does not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Append it to the service's URL. It works once, within 15 minutes.
    pub path: String,
}
