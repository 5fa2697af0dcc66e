//! What nodeherd knows of the Kubernetes cluster.

pub(super) mod blind_time;
pub(super) mod contents;
pub(super) mod labels;
pub(super) mod local_volumes;
pub(crate) mod selector;
pub(super) mod state;
pub(super) mod symbols;
pub(super) mod version;
