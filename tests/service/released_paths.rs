//! Every public path of a release. If one of them no longer resolves, this does not compile.

#![expect(unused_imports, clippy::disallowed_methods)]

use nodeherd::{
    app::{
        Mode as _, certs::run as _, demo::run as _, doctor::run as _, init::run as _, restore::run as _,
        run as _, trial::run as _,
    },
    autoscale::{
        Autoscaler as _, Decision as _, Explanation as _, Facts as _, GroupVerdict as _, Keep as _,
        Manifests as _, Memory as _, NodeNote as _, Outcome as _, PendingPods as _, Report as _, View as _,
        decide as _, explain as _, read_manifests as _,
    },
    bootstrap::{Bootstrap as _, NodeCard as _, Settings as _, ZoneSettings as _, default_packages_url as _},
    cli::{Command as _, Delete as _, Scale as _, Subject as _, With as _, run as _},
    clock::now as _,
    cluster::{
        Change as _, Changes as _, Cluster as _, Result as _, SimKubelet as _, Update as _, Updates as _,
        kubernetes::Kubernetes as _,
        pods::{
            Budget as _, Eviction as _, LOWEST_PRIORITY as _, Pod as _, PodRole as _, PodState as _,
            role as _,
        },
        sim::SimCluster as _,
    },
    config::{Backend as _, ClusterSource as _, Config as _, DEFAULT_LISTEN as _, Grpc as _, Tls as _},
    fit::{
        Added as _, Batch as _, Claim as _, Host as _, HostTaint as _, LabelSet as _, LimitId as _,
        Limits as _, Mover as _, NodeId as _, Offer as _, Packer as _, Placed as _, Predicate as _,
        Refusal as _, RefusalType as _, Resources as _, Selector as _, Shape as _, ShapeId as _,
        SharedShape as _, Simulation as _, Site as _, Storage as _, StorageClass as _, Surroundings as _,
        Symbol as _, Template as _, Volume as _, admit_template as _, daemon_shape as _, shape_of as _,
        symbol as _,
    },
    grpc::{
        serve as _, server as _,
        wire::{
            Container as _, DeltaRequest as _, ExternalGrpcNode as _, GetAvailableGpuTypesResponse as _,
            GpuLabelResponse as _, GroupRequest as _, Instance as _, InstanceErrorInfo as _,
            InstanceState as _, InstanceStatus as _, Node as _, NodeCondition as _, NodeGroup as _,
            NodeGroupDeleteNodesRequest as _, NodeGroupForNodeRequest as _, NodeGroupForNodeResponse as _,
            NodeGroupNodesResponse as _, NodeGroupTargetSizeResponse as _,
            NodeGroupTemplateNodeInfoResponse as _, NodeGroupsResponse as _, NodeSpec as _, NodeStatus as _,
            Nothing as _, ObjectMeta as _, Pod as _, PodSpec as _, PriceResponse as _,
            PricingNodePriceRequest as _, PricingPodPriceRequest as _, Quantity as _,
            ResourceRequirements as _, Taint as _, Time as _,
            cloud_provider_client::CloudProviderClient as _,
            cloud_provider_server::{CloudProvider as _, CloudProviderServer as _, SERVICE_NAME as _},
        },
    },
    http::{
        Site as _,
        api::{
            DOCUMENT as _,
            views::{
                ClusterView as _, GroupStatus as _, GroupView as _, KeptNodeView as _, List as _,
                MachineTypeView as _, NewToken as _, PendingPodView as _, SignInLink as _, VmView as _,
                ZoneView as _,
            },
        },
        guest::serve as _,
        limits::{Limits as _, MAX_CONNECTIONS as _, authenticate as _},
        serve as _,
    },
    metrics::{CONTENT_TYPE as _, Gauges as _, note_call as _, note_change as _},
    model::{
        ARCH_LABEL as _, AddressPool as _, Alert as _, AlertStatus as _, Allocatable as _, Arch as _,
        Autoscale as _, Backoff as _, Build as _, Bytes as _, Caller as _, Catalog as _, CloudConfig as _,
        ClusterInfo as _, ClusterState as _, Condition as _, ConditionStatus as _, Conditions as _,
        Deferred as _, Definition as _, Delivery as _, DrainMode as _, DrainProgress as _, Drift as _,
        ENVIRONMENT_TOKEN as _, Episode as _, Event as _, Failure as _, FailureClass as _, FailureCode as _,
        FailureCodeIter as _, Fault as _, FaultType as _, Faults as _, Fields as _, Fleet as _,
        GPU_LABEL as _, GROUP_LABEL as _, Group as _, GroupName as _, GuestReport as _, HETZNER_SCHEME as _,
        HOSTNAME_LABEL as _, HetznerSize as _, HookOutcome as _, HookResult as _, INSTANCE_TYPE_LABEL as _,
        Installation as _, InstallationId as _, Inventory as _, JoinMethod as _, JoinTarget as _,
        JoinToken as _, Joining as _, KubernetesVersion as _, LabelSet as _, Labels as _, Learned as _,
        MAX_CLOUD_INIT_BYTES as _, MAX_GROUP_NAME as _, MAX_GROUP_SIZE as _, MAX_WARM_POOL as _,
        Machine as _, MachineType as _, MachineTypeName as _, Marks as _, Mount as _, Node as _,
        NodeEdit as _, NodeHealth as _, Orphan as _, PARKED_ANNOTATION as _, PARKING as _,
        PENDING_PODS_ACTOR as _, PINNED_BECAUSE as _, Phase as _, PhaseIter as _, Place as _, Placement as _,
        Policy as _, Portion as _, Power as _, ProviderKind as _, Provision as _, ProxmoxSize as _,
        Quiesced as _, Reach as _, Reclaim as _, ReclaimStage as _, RecordedEvent as _, Registration as _,
        Removal as _, RemovalStage as _, Repair as _, Replace as _, Reprieve as _, Revision as _, Role as _,
        SAFE_TO_EVICT as _, SCALE_DOWN_DISABLED as _, SELF_ACTOR as _, Scale as _, ScaleDown as _,
        ScaleDownWhen as _, ScaledBy as _, SecretHash as _, Severity as _, Signed as _, SigningKey as _,
        Skip as _, Spare as _, SpareStage as _, Starter as _, Step as _, StepName as _, StepNameIter as _,
        StepState as _, Steps as _, Stop as _, StopStage as _, Symbol as _, Taint as _, TaintEffect as _,
        Timeouts as _, Token as _, TokenLease as _, Totals as _, UsualTimes as _, Verdict as _, Vm as _,
        VmName as _, WARM_TAINT as _, Wait as _, WaitReason as _, Workload as _, ZONE_LABEL as _, Zone as _,
        ZoneMode as _, ZoneName as _, ZoneOrder as _, ZoneRecord as _, ZoneState as _, ZoneUsage as _,
        check_image as _, check_label_key as _, check_label_value as _, check_name as _,
        check_provider_id as _, count as _, deserialize_duration as _, deserialize_text as _,
        did_you_mean as _, fingerprint as _, in_plain_words as _, kubelet_may_set as _, log_tail as _,
        parse_duration as _, provider_id as _, quantity as _, read_object as _, spell as _, symbol as _,
        tail as _,
    },
    observed::{Observed as _, View as _},
    plan::{
        Action as _, Outcome as _, Plan as _, Pools as _, Reply as _, World as _, cheapest_to_lose as _,
        mark_drift as _, plan_group as _, summarize as _, version_to_install as _, zone_room as _,
    },
    provider::{
        Launch as _, Limited as _, MachineTypes as _, Provider as _, Result as _,
        hetzner::{Hetzner as _, HetznerSettings as _, POLL_INTERVAL as _, PRIVATE_MAC_PREFIX as _},
        libvirt::{Attachment as _, Libvirt as _, LibvirtSettings as _, Survey as _, survey as _},
        multipass::{Multipass as _, MultipassSettings as _, answers as _},
        proxmox::{Proxmox as _, ProxmoxSettings as _},
        sim::{Sim as _, SimFault as _, SimMachine as _, SimMachines as _, SimSettings as _},
        web::{ApiToken as _, Trust as _},
    },
    reconcile::{Reconciler as _, ZoneLink as _},
    service::{
        ClusterSummary as _, Edited as _, Error as _, EventFilter as _, Generations as _, Headcount as _,
        IdempotencyKey as _, Instance as _, Order as _, Page as _, Paging as _, Request as _, Resize as _,
        Result as _, SESSION_LIFETIME as _, Service as _, SizeSample as _, Standing as _, Trouble as _,
        VmAction as _, VmFilter as _, ZoneSummary as _, new_secret as _,
    },
    sim_guests::{SimGuests as _, node_of as _},
    store::{
        EventFilter as _, Headcount as _, LiveVms as _, Result as _, SizeSample as _, Store as _,
        StoreError as _, StoredReply as _, Tx as _, VmFilter as _,
    },
    wake::{Wake as _, Waker as _},
    words::{
        Tone as _, capacity as _, counted as _, given as _, group_state as _, memory as _, percent as _,
        percent_done as _, plan as _, query_string as _, relative as _, seconds as _, step_title as _,
        time_left as _, time_to_ready as _, with_code as _, zone_state as _,
    },
};

#[test]
fn renamed_items_still_work_by_their_old_names() {
    use nodeherd::{autoscale::Keep, clock, model::*, service::Standing};

    let now = clock::now();
    let mut vm = Vm::requested("a".into(), &Definition::default(), now);
    vm.enter(Phase::Draining, now);
    assert_eq!(vm.phase, Phase::Draining);
    vm.reprieve("why".into(), std::time::Duration::ZERO, now);
    assert_eq!((vm.phase, vm.reprieve), (Phase::Ready, Some(Reprieve { until: now, why: "why".into() })));
    assert!(
        Keep::Queued.is_unneeded() && Standing::default().groups.is_empty() && JoinMethod::K3s.is_rancher()
    );
    assert_eq!(
        in_plain_words("invalid type: map, expected a sequence"),
        "invalid type: map, expected a list"
    );
    assert_eq!(HETZNER_SCHEME, "hcloud://");
}
