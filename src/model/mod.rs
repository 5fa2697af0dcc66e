//! What nodeherd knows about: groups, VMs, zones, the cluster and their rules. No I/O.

mod access;
mod catalog;
mod cluster;
mod condition;
mod errand;
mod event;
mod group;
mod installation;
mod names;
mod reasons;
mod scaling;
mod signature;
mod text;
mod validate;
mod vm;

pub(crate) use self::{
    access::Person,
    catalog::{
        capabilities::{Capabilities, Fetches, Sizes, Spread},
        hosts::{HostState, ZoneLabel},
        image_ledger::{Download, FailedDownload, ImageLedger, ImageRecord, Pin},
        images::{
            Checksum, DiskFormat, Expected, ImageBuild, ImageSettings, ImageSource, NamedImage, StoredImage,
            is_published_image, published_images, shown_url,
        },
        overhead::{Measurements, Overhead},
        pci::{PciAddress, PciPools, pick_devices},
        providers::HETZNER_ID_SCHEME,
        settings::Firmware,
        size::{MEMORY_STEP, Size},
        zone_state::MachineState,
    },
    cluster::{
        blind_time::BlindTime,
        contents::{Budgets, DO_NOT_DISRUPT, EvictionWish, PodHealth, TaintPattern},
        data::{Data, Tie, VolumeFate},
        disks::{Disks, Evidence, Together, leaving_together},
        labels::{HOST_LABEL, PEERS_TAINT, SIZE_LABEL, SPARE_TAINT},
        mounts::{DATA_NODES, is_system_path, plain_path},
        remember::Proof,
        seen::{Seen, SeenData},
        selector,
        volumes::is_place_label,
    },
    errand::Errand,
    group::{
        autoscaling::{Dispute, Pause, ScaleDownWaits, read_scale_down},
        consolidation::{ConsolidationPause, consolidation_successor},
        corrections::{DaemonLoad, Equipment, Mismatch, TemplateCorrections},
        disruption::HeldBack,
        drain_rules::read_drain_rules,
        mounts::read_mounts,
        recurrence::{Recurrence, Span, WEEK, parse_cron, parse_time_zone},
        resource::{
            CONFIRM_DELETE, RESOURCE_ACTOR, RESOURCE_API_VERSION, RESOURCE_KIND, ResourceLink, ResourceSpec,
            SecretKey, path_in_resource,
        },
        schedules::Floor,
        sizing::{RefusedSize, WantedSize},
        upkeep::{parse_wait, read_duration, read_repair, read_roll_limits},
    },
    installation::{Counter, DEFAULT_INSTALLATION, InstallationEntry, Move, token_digest},
    names::{HostName, is_dns_label},
    reasons::{ConditionReason, ConditionType, EventReason},
    text::{clip, first_lines, one_line, printable},
    validate::{
        decode::{DecodeCause, DecodeError, decode, keys_of, reread},
        duration::{check_duration, in_days},
        time::{read_disruption, read_schedules},
        yaml,
    },
    vm::{
        cause::{Ending, Kind},
        leaving::{Assessment, DrainPolicy, Effect, Hold, KNOWN_CONTROLLERS, Life, Occupants},
    },
};
pub use self::{
    access::{Caller, ENVIRONMENT_TOKEN, Role, SecretHash, Token},
    catalog::{
        allocatable::{Allocatable, Learned, is_extended_resource, quantity},
        bytes::Bytes,
        fleet::{Fleet, NodeHealth, Totals, ZoneUsage},
        join::{JoinMethod, JoinTarget, Joining},
        limits::{Policy, Timeouts},
        providers::{HETZNER_POLL_INTERVAL, ProviderKind},
        settings::{AddressPool, Arch, Catalog, HetznerSize, MachineType, ProxmoxSize, Zone},
        zone_state::{Inventory, Machine, Orphan, Place, Power, Reach, ZoneMode, ZoneRecord, ZoneState},
    },
    cluster::{
        contents::{
            BoundPod, Budget, Contents, Controller, FreshNode, FreshPod, MetPods, NodePod, PodTraits,
            ResourceVersion, Storage,
        },
        labels::{
            ARCH_LABEL, GPU_LABEL, GROUP_LABEL, HOSTNAME_LABEL, INSTANCE_TYPE_LABEL, Labels, Taint,
            TaintEffect, ZONE_LABEL, check_label_key, check_label_value, kubelet_may_set,
        },
        mounts::{HostPath, Mounts, Owner, OwnerSpec, OwnerState, PodEnd},
        replicas::{Replica, ReplicaState, Replicas},
        state::{
            ClusterInfo, ClusterState, DrainMode, DrainProgress, EXCLUDE_FROM_LOAD_BALANCERS, Hook,
            HookPoint, LEAVING_ANNOTATION, Node, NodeEdit, OUT_OF_SERVICE_TAINT, Registration, SAFE_TO_EVICT,
            SCALE_DOWN_DISABLED, SET_BY_NODEHERD,
        },
        storage_systems::{NodePin, StorageKind, StorageSystems},
        symbols::{LabelSet, Symbol, symbol},
        version::KubernetesVersion,
        volumes::{Volume, Volumes},
    },
    condition::{Condition, ConditionStatus, Conditions, Verdict, Wait, WaitReason},
    event::{Event, PENDING_PODS_ACTOR, RecordedEvent, SELF_ACTOR, Severity},
    group::{
        autoscaling::{Autoscale, Headroom, ScaleDown, ScaleDownWhen},
        cloud_config::CloudConfig,
        definition::{Definition, ScaledBy},
        disruption::{Disruption, Window},
        drain_rules::{DrainRules, EmptyDirPolicy, LocalVolumePolicy},
        mounts::Mount,
        placement::{Placement, ZoneOrder},
        record::{Backoff, Group, count},
        schedules::Schedule,
        sizing::{CpuRange, GroupLimits, MemoryRange, Sizing},
        timing::UsualTimes,
        upkeep::{Portion, Repair},
        webhook::{Alert, Deferred, Delivery, HookOutcome, HookResult, Scale},
    },
    installation::{Installation, JoinToken},
    names::{GroupName, InstallationId, MachineTypeName, VmName, ZoneName, check_name, spell},
    scaling::{Blocked, GroupsSnapshot, NewVm, Order, Scarcity},
    signature::{Signed, SigningKey},
    text::tail,
    validate::{
        definition::check_image,
        duration::{deserialize_duration, parse_duration},
        fields::{Fault, FaultType, Faults, Fields, deserialize_text, did_you_mean, read_object},
        sizes::MAX_GROUP_SIZE,
    },
    vm::{
        cause::{Cause, Causes},
        departure::{Approval, Departure, Slot, Stage, Urgency},
        failure::{Failure, FailureCode},
        labels_and_taints::LabelsAndTaints,
        proposals::{Exemptions, ScaleDownPause},
        provider_id::{check_provider_id, provider_id},
        record::{Build, PausedWait, Phase, Starter, TokenLease, Vm, log_tail},
        revision::{Drift, Revision, fingerprint},
        steps::{GuestReport, Step, StepName, StepState, Steps},
        warm::{MAX_WARM_POOL, PARKED_ANNOTATION, PARKING, Quiesced, WARM_TAINT, WarmStage, WarmVm},
    },
};
#[cfg(test)]
pub(crate) use self::{
    catalog::settings::LibvirtSize,
    group::{autoscaling::Provision, drain_rules::PodPattern},
};
