//! What is still settling on a node that has just become Ready.

use std::time::Duration;

use jiff::Timestamp;

use crate::{
    fit::HostTaint,
    model::{Phase, Vm},
};

/// For this long after a node is Ready, its DaemonSet pods may be yet to come and its first taints yet to go.
const YOUTH: Duration = Duration::from_mins(5);
/// Cluster Autoscaler's prefixes for taints that are on a node until it is fit for pods. The second is the older.
const STARTUP_TAINTS: [&str; 2] =
    ["startup-taint.cluster-autoscaler.kubernetes.io/", "ignore-taint.cluster-autoscaler.kubernetes.io/"];

pub(crate) fn is_young(vm: &Vm, now: Timestamp) -> bool {
    vm.phase() == Phase::Ready && now < vm.phase_since + YOUTH
}

/// A controller is about to take it off a node that has just become Ready.
pub(crate) fn is_passing(taint: &HostTaint) -> bool {
    let key = taint.key.as_str();
    matches!(
        key.strip_prefix("node.kubernetes.io/"),
        Some("not-ready" | "unreachable" | "network-unavailable")
    ) || key == "node.cloudprovider.kubernetes.io/uninitialized"
        || key.ends_with("/agent-not-ready")
        || STARTUP_TAINTS.iter().any(|prefix| key.starts_with(prefix))
}
