//! The record of one VM.

use std::net::{IpAddr, Ipv4Addr};

use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::labels_and_taints::FirstBoot;
use crate::model::{
    Causes, Conditions, Definition, Departure, Drift, Exemptions, Failure, GroupName, GuestReport, HostName,
    ImageBuild, KubernetesVersion, LabelsAndTaints, MachineType, MachineTypeName, MetPods, Mount, Revision,
    Size, Step, StepName, StepState, Steps, Taint, Totals, VmName, Wait, WaitReason, WantedSize, WarmStage,
    WarmVm, ZoneLabel, ZoneName, tail,
};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumIter,
)]
pub enum Phase {
    Pending,
    Launching,
    Booting,
    Joining,
    Ready,
    NotReady,
    Stopping,
    Stopped,
    Starting,
    Warm,
    Draining,
    Deleting,
    Deleted,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Vm {
    pub name: VmName,
    pub group: GroupName,
    /// Provisional while the VM is Pending.
    pub zone: ZoneName,
    #[serde(default, skip_serializing_if = "VmRequest::is_plain")]
    pub request: VmRequest,
    /// What it would be launched with, while it is Pending.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending_size: Option<Size>,
    /// As its zone's listing last showed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub machine_id: Option<Box<str>>,
    /// This is a copy of the zone's setting.
    #[serde(default, skip_serializing_if = "ZoneLabel::is_default")]
    pub zone_label: ZoneLabel,
    /// This is set for as long as the VM is of the warm pool, also while it is removed from there.
    pub(super) warm: Option<WarmVm>,
    pub provider_id: String,
    /// Our own provider ID, once the provider has dictated another. It still finds the VM.
    #[serde(rename = "stand_in_id")]
    pub original_provider_id: Option<String>,
    pub machine_type: MachineTypeName,
    pub created_at: Timestamp,
    pub(super) phase: Phase,
    pub phase_since: Timestamp,
    pub wait: Option<Wait>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub paused_wait: Option<Box<PausedWait>>,
    pub conditions: Conditions,
    pub steps: Steps,
    pub failure: Option<Failure>,
    /// This is fixed when the launch starts.
    pub build: Option<ArcIntern<Build>>,
    /// A machine exists or may come to exist, so it counts against every limit.
    pub holds_machine: bool,
    /// When its machine was found to be deleted.
    pub released_at: Option<Timestamp>,
    pub static_address: Option<Ipv4Addr>,
    pub address: Option<IpAddr>,
    /// A join token exists or may come to exist.
    pub token: Option<TokenLease>,
    /// When a call that switches the machine on last ended. Listings from before say nothing of it.
    pub powered_at: Option<Timestamp>,
    /// The VM's Node has been seen.
    pub joined: bool,
    /// The group's labels and taints as last put on the Node, to tell them from other people's.
    #[serde(rename = "marks")]
    pub applied: ArcIntern<LabelsAndTaints>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) first_boot: Option<Box<FirstBoot>>,
    /// The guest reaches nodeherd, so its log need not be fetched.
    pub reports_itself: bool,
    /// What the guest reported, for the planner to act on.
    pub guest_failure: Option<Failure>,
    pub log_read_at: Option<Timestamp>,
    pub drift: Option<Drift>,
    #[serde(default, skip_serializing_if = "Causes::is_empty")]
    pub(super) proposals: Causes,
    #[serde(default, skip_serializing_if = "Exemptions::is_none")]
    pub exemptions: Exemptions,
    /// A Deleted VM keeps it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) departure: Option<Box<Departure>>,
    /// The Node had this hook's annotation when it was last seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) pre_delete_hook: Option<Box<str>>,
    pub(super) starter: Starter,
    /// nodeherd has cordoned the Node, and so may uncordon it.
    #[serde(default)]
    pub owns_cordon: bool,
    /// The autoscaler steers new pods away from the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_avoided: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub met_pods: Option<Box<MetPods>>,
    /// The boot that was stopped. A Node that is Ready under this id has only not been missed yet.
    pub last_boot_id: Option<String>,
    /// Starts by repair since it was last Ready.
    pub restarts: u32,
    /// Why the last outside call failed, while it is being tried again.
    pub call_error: Option<Failure>,
    pub retry_at: Option<Timestamp>,
}

/// What the VM was asked for with, beyond its group's definition.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VmRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<ZoneName>,
    /// A host is named only if the VM's pods care.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<HostName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Box<WantedSize>>,
    /// A VM that is taken from the warm pool is older than the request that it serves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_at: Option<Timestamp>,
    /// The Node is tainted until the others of its burst are Ready too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_peers: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_for_consolidation: bool,
}

impl VmRequest {
    fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

/// The wait that an outage has interrupted. It goes on afterwards with the time that it had left.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PausedWait {
    pub(crate) wait: Wait,
    pub(crate) at: Timestamp,
}

/// What a VM was made from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Build {
    pub machine: MachineType,
    pub image: Option<String>,
    /// This is set if nodeherd has fetched the image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_build: Option<ImageBuild>,
    pub kubernetes_version: KubernetesVersion,
    pub startup_taints: Vec<Taint>,
    pub mounts: Vec<Mount>,
    pub revision: Revision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TokenLease {
    pub expires_at: Timestamp,
    pub retry_at: Option<Timestamp>,
}

/// Who wants a Starting VM switched on, which decides where a failure leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Starter {
    Caller,
    Repair,
    /// The machine is on.
    Done,
}

impl Vm {
    pub(crate) fn image_build(&self) -> Option<&ImageBuild> {
        self.build.as_ref()?.image_build.as_ref()
    }

    pub fn requested(name: VmName, group: &Definition, now: Timestamp) -> Self {
        Self {
            name,
            group: group.name.clone(),
            zone: ZoneName::default(),
            provider_id: String::new(),
            original_provider_id: None,
            machine_type: group.machine_type.clone(),
            created_at: now,
            phase: Phase::Pending,
            phase_since: now,
            wait: None,
            paused_wait: None,
            conditions: Conditions::default(),
            steps: Steps::requested(now),
            failure: None,
            build: None,
            holds_machine: false,
            released_at: None,
            static_address: None,
            address: None,
            token: None,
            powered_at: None,
            joined: false,
            applied: ArcIntern::default(),
            first_boot: None,
            pre_delete_hook: None,
            reports_itself: false,
            guest_failure: None,
            log_read_at: None,
            drift: None,
            starter: Starter::Done,
            proposals: Causes::default(),
            exemptions: Exemptions::default(),
            departure: None,
            owns_cordon: false,
            is_avoided: false,
            met_pods: None,
            request: VmRequest::default(),
            pending_size: None,
            host: None,
            machine_id: None,
            zone_label: ZoneLabel::Zone,
            warm: None,
            last_boot_id: None,
            restarts: 0,
            call_error: None,
            retry_at: None,
        }
    }

    /// A provider has been asked for its machine.
    pub fn was_launched(&self) -> bool {
        self.joined || self.is_resumed() || self.steps.started_at(StepName::Launch).is_some()
    }

    /// The VM has been Ready as one of its group's nodes.
    pub(crate) fn has_served(&self) -> bool {
        let is_over = |step: &Step| match step.state {
            StepState::Done | StepState::Unreported => true,
            // The removal that cut its join short has been called off.
            StepState::Cancelled => !self.is_leaving(),
            _ => false,
        };
        self.joined && self.warm.is_none() && self.steps.0.last().is_none_or(is_over)
    }

    pub(crate) fn has_data_disks(&self) -> bool {
        self.build.as_ref().is_some_and(|build| !build.machine.data_disks.is_empty())
    }

    /// The VM has not been Ready yet.
    pub fn is_on_its_way(&self) -> bool {
        matches!(self.phase, Phase::Pending | Phase::Launching | Phase::Booting | Phase::Joining)
    }

    /// The VM's launch waits for something that may never come.
    pub(crate) fn is_waiting_without_end(&self) -> bool {
        use WaitReason::*;
        let is_open_ended = |wait: &Wait| {
            matches!(wait.reason, NoZoneAvailable | BackingOff | PolicyLimit | NoBootstrapData | GroupPaused)
        };
        self.phase == Phase::Pending && self.wait.as_ref().is_some_and(is_open_ended)
    }

    pub fn is_stopped(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Stopped)
    }

    /// Why it was given up, or else why the last call for it failed.
    pub fn shown_failure(&self) -> Option<&Failure> {
        self.failure.as_ref().or(self.call_error.as_ref())
    }

    /// What a person should know of, as a failure's code or a wait's reason.
    pub fn trouble(&self) -> Option<String> {
        use WaitReason::*;
        let needs_someone = |wait: &&Wait| match wait.reason {
            DrainBlocked | NoZoneAvailable | NoBootstrapData | PolicyLimit | RepairPaused => true,
            // These are another VM's or the whole zone's.
            AwaitingReplacement | BackingOff | ClusterUnreachable | ZoneUnreachable | GroupPaused
            | TaintQueued => false,
            _ => wait.overdue || self.phase == Phase::NotReady,
        };
        let waiting = self.wait.as_ref().filter(needs_someone).map(|wait| wait.reason.to_string());
        self.shown_failure().map(|failure| failure.code.to_string()).or(waiting)
    }

    pub fn totals(&self) -> Totals {
        if self.warm_stage() == Some(WarmStage::Parked) {
            return Totals { nodes: 1, ..Totals::default() };
        }

        self.build.as_ref().map(|build| Totals::of(&build.machine, 1)).unwrap_or_default()
    }

    pub fn take_report(&mut self, report: &GuestReport, now: Timestamp) {
        if self.is_on_its_way() {
            report.steps.iter().for_each(|step| self.steps.reach(*step, now));
            self.guest_failure = self.guest_failure.take().or_else(|| report.failure.clone());
        }
        if let Some(failure) = self.failure.as_mut().filter(|failure| failure.log_tail.is_none()) {
            failure.log_tail = log_tail(&report.log);
        }
    }
}

/// As much of a log as a failure carries.
pub fn log_tail(log: &str) -> Option<Box<str>> {
    const LINES: usize = 30;
    const BYTES: usize = 8 * 1024;
    let log = tail(log.trim_end(), BYTES);
    let start = log.rmatch_indices('\n').nth(LINES - 1).map_or(0, |(index, _)| index + 1);
    (!log.is_empty()).then(|| log[start..].into())
}
