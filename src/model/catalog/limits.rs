//! The limits and deadlines that hold for all groups. The comments on their fields go into `docs/configuration.md`.

use std::time::Duration;

use serde::Deserialize;

use crate::model::{Bytes, NodeHealth, Totals};

#[derive(Clone, Debug, Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// If false, a group with a `maxSize` above 0 needs a `minSize` of at least 1.
    pub allow_scale_to_zero: bool,
    /// The most VMs that all groups may have together. A VM counts until its machine is gone.
    pub max_nodes: Option<u64>,
    /// The most CPUs that all VMs may have together.
    pub max_cpus: Option<u64>,
    /// The most memory that all VMs may have together.
    pub max_memory: Option<Bytes>,
    /// Repair pauses when more than this percentage of all nodes is unhealthy, and these are more than two nodes.
    pub max_unhealthy_percent: u8,
    /// If true, zones can be appended to a group's `zones`, but not removed or reordered.
    pub append_only_zones: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            allow_scale_to_zero: true,
            max_nodes: None,
            max_cpus: None,
            max_memory: None,
            max_unhealthy_percent: 40,
            append_only_zones: false,
        }
    }
}

/// One or two bad nodes are ordinary wear, however small the cluster.
const ALWAYS_REPAIRED: u64 = 2;

impl Policy {
    /// The first limit that growing from `before` to `after` would pass. Shrinking is always allowed.
    pub fn limit_passed(&self, before: Totals, after: Totals) -> Option<String> {
        fn passed<T: Ord + std::fmt::Display>(
            key: &str,
            limit: Option<T>,
            before: T,
            after: T,
        ) -> Option<String> {
            let limit = limit.filter(|limit| after > *limit && after > before)?;
            Some(format!("policy.{key} is {limit}, and all groups together would need {after}"))
        }
        passed("max_nodes", self.max_nodes, before.nodes, after.nodes)
            .or_else(|| passed("max_cpus", self.max_cpus, before.cpus, after.cpus))
            .or_else(|| passed("max_memory", self.max_memory, before.memory, after.memory))
    }

    /// Why repair is paused, if so much is failing that the cause is probably not in the nodes.
    pub fn repair_pause(&self, nodes: NodeHealth) -> Option<String> {
        let NodeHealth { joined, unhealthy } = nodes;
        let percent = self.max_unhealthy_percent;
        (unhealthy > ALWAYS_REPAIRED && unhealthy * 100 > joined * u64::from(percent)).then(|| {
            format!("repair is paused: {unhealthy} of {joined} nodes are unhealthy, more than {percent}%")
        })
    }
}

macro_rules! timeouts {
    ($($(#[$doc:meta])* $name:ident = $seconds:expr;)*) => {
        #[derive(Clone, Debug, Deserialize)]
        #[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
        #[serde(default, deny_unknown_fields)]
        pub struct Timeouts {
            $($(#[$doc])* #[serde(deserialize_with = "crate::model::deserialize_duration")] pub $name: Duration,)*
        }

        impl Default for Timeouts {
            fn default() -> Self {
                Self { $($name: Duration::from_secs($seconds),)* }
            }
        }

        impl Timeouts {
            pub fn by_name(&self) -> Vec<(&'static str, Duration)> {
                vec![$((stringify!($name), self.$name),)*]
            }
        }
    };
}

timeouts! {
    /// The limit for a call to a provider, other than launching, starting or parking a VM. A late call is tried again.
    provider_call = 60;
    /// The limit for a wait that nodeherd will not end by force, such as a blocked drain. It is then reported as overdue.
    stalled = 15 * 60;
    /// The limit for making the join token and the machine, after which the VM is replaced. It also limits starting and
    /// parking a VM.
    launch = 10 * 60;
    /// The limit for the guest to begin its join, after which the VM is replaced.
    boot = 15 * 60;
    /// The limit for the Node to register, after which the VM is replaced.
    join = 15 * 60;
    /// The limit for the Node to become Ready, after which the VM is replaced. It also limits the wait for a warm VM's
    /// kubelet to stop before the VM is parked.
    node_ready = 10 * 60;
    /// The limit for a warm VM's kubelet to report once the VM is resumed. A newly launched VM then takes its place.
    resume = 3 * 60;
    /// How long a warm VM stays parked before it is replaced.
    warm_age = 7 * 24 * 60 * 60;
    /// How long pods get to end in a forced drain. The removal then goes on.
    forced_drain = 30;
    /// How long a drain may be blocked in an automatic scale-down. The scale-down is then called off.
    scale_down = 2 * 60;
    /// How long volumes get to detach. The removal then goes on.
    volume_detach = 2 * 60;
    /// How long a drained node is excluded from load balancers before its guest is shut down. `0s` skips that step.
    load_balancers = 10;
    /// How long the guest gets to power off. It is then switched off.
    shutdown = 60;
    /// How long a group launches nothing in a zone after one of its VMs has failed there. It then tries one VM. The pause
    /// doubles with each failure.
    backoff = 10;
    /// The longest that this pause gets.
    max_backoff = 10 * 60;
    /// How long a node must be unhealthy before anything is done about it.
    confirm = 10;
    /// How long a machine with this installation's mark and no record is left alone. It is then deleted, unless it has a
    /// Node or may have data. Data also holds its node for this long after its volume, workload or storage resource has gone.
    orphan_grace = 5 * 60;
}

impl Timeouts {
    /// The pause after a failure that follows so many others.
    pub(crate) fn backoff_after(&self, earlier: u32) -> Duration {
        self.backoff.saturating_mul(2u32.saturating_pow(earlier)).min(self.max_backoff)
    }
}
