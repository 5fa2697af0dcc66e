//! The reasons of events and conditions. Programs match on them, so a variant's name never changes.
//!
//! Records hold them as text, because a Node's own reasons stand beside them.

use strum::{Display, EnumString, IntoStaticStr};

use crate::model::{Condition, Conditions, FailureCode, Verdict, ZoneMode};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, strum::VariantNames)]
pub(crate) enum EventReason {
    AddressShared,
    Adopted,
    AnotherInstallation,
    AutoscalingHalted,
    AutoscalingRefused,
    BackupRestored,
    ConfigRefused,
    ConfigReloaded,
    Consolidated,
    Consolidating,
    ConsolidationCalledOff,
    Cordoning,
    DatabaseBehind,
    Deleted,
    DrainBlocked,
    DrainDeadlinePassed,
    Evicted,
    Forced,
    ForeignMachinesFound,
    Forgotten,
    Frozen,
    GroupCreated,
    GroupDeleted,
    GroupDeleting,
    GroupKept,
    GroupPaused,
    GroupReleased,
    GroupResumed,
    GroupTakenOver,
    GroupUpdated,
    HeadroomMissing,
    ImageFetched,
    ImageRefreshAsked,
    MoveFailed,
    ImageRemoved,
    Joined,
    Launching,
    LeaderChanged,
    MadeUpFor,
    Migrated,
    Moved,
    NodeKept,
    NodeRemoved,
    NotReady,
    NotificationFailed,
    OrphanDeleted,
    OrphanFound,
    Overdue,
    Parked,
    Ready,
    RemovalCalledOff,
    Removing,
    ReplacementAsked,
    Relabelled,
    Replacing,
    Resized,
    ResourceRefused,
    Restarting,
    Resuming,
    RollHalted,
    RollStarted,
    ScaleDown,
    ScaleDownCalledOff,
    ScaleUp,
    ScaleUpBlocked,
    ScaleUpStopped,
    ScaledDown,
    ScheduleEnded,
    SchedulerDisagrees,
    ScheduleStarting,
    ShutdownIgnored,
    SignedIn,
    StartedByHand,
    Starting,
    Stopped,
    Stopping,
    SweepResumed,
    Tainting,
    TakenFromPool,
    TokenCreated,
    TokenDeleted,
    Uncordoning,
    VolumesStillAttached,
    Webhook,
    WouldConsolidate,
    WouldDeleteGroup,
    WouldScaleDown,
    WouldScaleUp,
    #[strum(to_string = "Host{0}")]
    HostEntered(ZoneMode),
    #[strum(to_string = "Zone{0}")]
    ZoneEntered(ZoneMode),
    #[strum(to_string = "{0}")]
    Failure(FailureCode),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr)]
pub(crate) enum ConditionType {
    BootstrapSucceeded,
    DesiredReplicas,
    DisksReady,
    /// A group has it only while `disruption` holds a replacement back.
    DisruptionAllowed,
    /// A zone has it only while its latest join has failed.
    JoinsSucceed,
    ModelUpdated,
    NetworkReady,
    NodeGroupsReady,
    NodeReady,
    /// The cluster has it only while a receiver fails.
    NotificationsDelivered,
    Reachable,
    /// Only a `NodeGroup` resource has this, `Reconciling` and `Stalled`. kstatus knows the three.
    Ready,
    Reconciling,
    /// The cluster has it only while its `NodeGroup` resources cannot be read or written.
    ResourcesFollowed,
    /// A group has it only while pods wait for room that it cannot add.
    RoomForPods,
    Running,
    Stalled,
    Sweeping,
    VMRunning,
    WarmPoolFilled,
    /// A group has it only while none of its zones is in the configuration.
    ZonesConfigured,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr)]
pub(crate) enum ConditionReason {
    AtTarget,
    BelowTarget,
    BootstrapFailed,
    BootstrapInProgress,
    ClusterUnreachable,
    Connecting,
    Creating,
    Deleting,
    DeletionFailed,
    Failed,
    Filled,
    Filling,
    HeldBack,
    Invalid,
    Joined,
    JoinsFailing,
    LimitExceeded,
    ModelOutOfDate,
    NoCustomResourceDefinition,
    NoStatus,
    NoZone,
    NodeNotFound,
    Reachable,
    Ready,
    ReceiverFailing,
    RepairPaused,
    RestoredBackup,
    Resuming,
    Running,
    ScaleUpBlocked,
    ScalingDown,
    ScalingUp,
    SecretUnusable,
    Sweeping,
    TakeoverRefused,
    UpToDate,
    Updating,
    VMCreating,
    VMDeleting,
    VMProvisionFailed,
    VMUpdating,
    Waiting,
    WaitingForBootstrapData,
    WaitingForClusterInfrastructure,
    ZoneUnreachable,
}

impl ConditionReason {
    pub fn holds(self) -> Verdict {
        Verdict::holds(self.into())
    }

    pub fn fails(self, message: impl Into<String>) -> Verdict {
        Verdict::fails(self, message)
    }

    pub fn unknown(self, message: impl Into<String>) -> Verdict {
        Verdict::unknown(self.into(), message)
    }
}

impl Condition {
    pub(crate) fn is(&self, kind: ConditionType) -> bool {
        self.kind == <&str>::from(kind)
    }

    /// Unless it is a failure's code or a Node's own.
    pub(crate) fn own_reason(&self) -> Option<ConditionReason> {
        self.reason.parse().ok()
    }
}

impl Conditions {
    pub(crate) fn of(&self, kind: ConditionType) -> Option<&Condition> {
        self.get(kind.into())
    }

    pub(crate) fn reason(&self, kind: ConditionType) -> Option<ConditionReason> {
        self.of(kind)?.own_reason()
    }

    pub(crate) fn report(&mut self, kind: ConditionType, verdict: Verdict, now: jiff::Timestamp) {
        self.set(kind.into(), verdict, now);
    }

    pub(crate) fn withdraw(&mut self, kind: ConditionType) {
        self.remove(kind.into());
    }
}
