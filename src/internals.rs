//! What the tests and benchmarks use. It is no API, and all else is private so that the compiler finds dead code.

pub mod api {
    pub use crate::api::Outcome;
}

pub mod autoscale {
    pub use crate::autoscale::{Decision, Facts, Memory, UnremovableReason, View, decide};
}

pub mod bootstrap {
    pub use crate::bootstrap::Bootstrap;
}

pub mod cluster {
    pub use crate::cluster::{Change, Cluster, Update};

    pub mod kubernetes {
        pub use crate::cluster::kubernetes::Kubernetes;
    }

    pub mod pods {
        pub use crate::cluster::pods::{Budget, Pod};
    }
}

pub mod config {
    pub use crate::config::Config;
}

pub mod fit {
    pub use crate::fit::{
        Batch, Capacity, Claim, Host, LabelSet, Limits, Meters, Offer, Packer, Refusal, Resources,
        SharedShape, Simulation, Site, StorageClass, Surroundings, Template, Volume, Wishes, attach_limits,
        daemon_shape, shape_of, symbol,
    };
}

pub mod grpc {
    pub use crate::grpc::wire;
}

pub mod model {
    pub use crate::model::{
        AddressPool, Allocatable, Budget, Build, Bytes, Catalog, CloudConfig, ClusterInfo, ClusterState,
        Definition, Failure, FailureCode, GROUP_LABEL, Group, GroupsSnapshot, GuestReport,
        HETZNER_POLL_INTERVAL, HOSTNAME_LABEL, HetznerSize, Installation, InstallationId, JoinMethod,
        JoinTarget, LabelSet, Labels, LabelsAndTaints, MachineType, Mount, Node, Order, Phase, Placement,
        Power, ProxmoxSize, Reach, Registration, Revision, Stage, StepName, Taint, TaintEffect, Verdict, Vm,
        VmName, ZONE_LABEL, ZoneMode, ZoneName, ZoneState, fingerprint,
    };
}

pub mod provider {
    pub use crate::provider::{Launch, Provider, hetzner, libvirt, multipass, proxmox, sim};

    pub mod web {
        pub use crate::provider::web::{ApiToken, Trust};
    }
}

pub mod service {
    pub use crate::service::Error;
}

pub mod store {
    pub use crate::store::Store;
}
