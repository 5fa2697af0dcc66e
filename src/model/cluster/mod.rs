//! What nodeherd knows of the Kubernetes cluster.

pub(super) mod blind_time;
pub(super) mod contents;
pub(super) mod data;
pub(super) mod disks;
pub(super) mod labels;
pub(super) mod mounts;
pub(super) mod remember;
pub(super) mod replicas;
pub(super) mod seen;
pub(crate) mod selector;
pub(super) mod state;
pub(super) mod storage_systems;
pub(super) mod symbols;
pub(super) mod version;
pub(super) mod volumes;
