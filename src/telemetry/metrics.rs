//! Prometheus metrics. Counters and histograms go by zone, so that their number stays bounded.
//! The one counter that goes by group ends with its group.

use std::{
    collections::BTreeMap,
    sync::{LazyLock, atomic::AtomicU64},
    time::Duration,
};

use prometheus_client::{
    encoding::text::{encode_eof, encode_registry},
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::model::{Failure, GroupName, StepState, Vm, ZoneName};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const GAUGES: [(&str, &str); 22] = [
    ("leader", "Whether this process acts, and does not stand by"),
    ("database_writable", "Whether a change can be recorded"),
    ("cluster_reachable", "Whether the API server answers"),
    ("zone_reachable", "Whether the zone answers"),
    ("zone_orphans", "Marked machines without a record"),
    ("zone_foreign_machines", "Machines with the mark of another installation"),
    ("notifications_failing", "Whether the last post to some receiver has failed"),
    ("repair_paused", "Whether so many nodes are unhealthy that repair has paused"),
    ("sweep_paused", "Whether orphans are only reported, as after a restore"),
    ("group_target", "The group's target size"),
    ("group_ready", "The group's Ready nodes"),
    ("group_min_size", "The group's minSize, or an active schedule's"),
    ("group_max_size", "The group's maxSize"),
    ("group_paused", "Whether the group is paused"),
    ("group_failing", "Whether the group's nodes are unhealthy or its new VMs fail"),
    ("group_blocked_pods", "Pending pods that fit the group, and for which it cannot add a node"),
    ("group_held_cpus", "The CPUs of the group's machines"),
    ("group_held_memory_bytes", "The memory of the group's machines"),
    ("group_requested_cpus", "What the pods on the nodes of a pendingPods group request"),
    ("group_requested_memory_bytes", "What the pods on the nodes of a pendingPods group request"),
    ("vms", "VMs by phase"),
    ("troubled_vms", "VMs by failure code, or by a wait that needs a person"),
];

type Labels = Vec<(&'static str, String)>;
type Timings = Family<Labels, Histogram, fn() -> Histogram>;

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(key, value)| (key, value.to_owned())).into()
}

struct Totals {
    registry: Registry,
    ready: Timings,
    steps: Timings,
    failures: Family<Labels, Counter>,
    calls: Timings,
    call_errors: Family<Labels, Counter>,
    passes: Family<Labels, Counter>,
    decisions: Counter,
}

static TOTALS: LazyLock<Totals> = LazyLock::new(|| {
    // From 10 ms to three quarters of an hour.
    let timings = || Timings::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 2.0, 19)));
    let ready = timings();
    let steps = timings();
    let calls = timings();
    let failures = Family::default();
    let call_errors = Family::default();
    let mut registry = Registry::with_prefix("nodeherd");
    registry.register("time_to_ready_seconds", "From a request to a Ready node", ready.clone());
    registry.register("step_seconds", "Each step on the way to a Ready node", steps.clone());
    registry.register("vm_failures", "VMs that were given up", failures.clone());
    registry.register("provider_call_seconds", "Calls to a zone, with their wait for a slot", calls.clone());
    registry.register("provider_errors", "Calls to a zone that failed", call_errors.clone());
    let passes = Family::default();
    registry.register("group_passes", "Passes that the group's loop has completed", passes.clone());
    let decisions = Counter::default();
    registry.register(
        "autoscaler_decisions",
        "Decisions that the autoscaler has completed",
        decisions.clone(),
    );
    Totals { registry, ready, steps, failures, calls, call_errors, passes, decisions }
});

/// For a change that has been committed.
pub fn note_change(before: &Vm, after: &Vm) {
    let zone = ("zone", after.zone.as_str());
    if let (None, Some(failure)) = (&before.failure, &after.failure) {
        TOTALS.failures.get_or_create(&labels([zone, ("code", &failure.code.to_string())])).inc();
    }
    let (None, Some(seconds)) = (before.seconds_to_ready(), after.seconds_to_ready()) else { return };
    let start = if after.is_resumed() { "warm" } else { "cold" };
    TOTALS.ready.get_or_create(&labels([zone, ("start", start)])).observe(seconds);
    for step in after.steps.0.iter().filter(|step| step.state == StepState::Done) {
        let took = step.finished_at.and_then(|end| step.seconds(end)).unwrap_or(0.0);
        TOTALS.steps.get_or_create(&labels([zone, ("step", &step.name.to_string())])).observe(took);
    }
}

pub fn note_call(zone: &ZoneName, call: &str, took: Duration, failure: Option<&Failure>) {
    let zone = ("zone", zone.as_str());
    let call = ("call", call);
    TOTALS.calls.get_or_create(&labels([zone, call])).observe(took.as_secs_f64());
    if let Some(failure) = failure {
        TOTALS.call_errors.get_or_create(&labels([zone, call, ("code", &failure.code.to_string())])).inc();
    }
}

pub fn note_pass(group: &GroupName) {
    TOTALS.passes.get_or_create(&labels([("group", group.as_str())])).inc();
}

pub fn forget_group(group: &GroupName) {
    TOTALS.passes.remove(&labels([("group", group.as_str())]));
}

pub fn note_decision() {
    TOTALS.decisions.inc();
}

/// The state at one scrape.
#[derive(Default)]
pub struct Gauges {
    whole: BTreeMap<&'static str, Family<Labels, Gauge>>,
    fractional: BTreeMap<&'static str, Family<Labels, Gauge<f64, AtomicU64>>>,
}

impl Gauges {
    pub fn set<const N: usize>(
        &mut self,
        name: &'static str,
        pairs: [(&'static str, &str); N],
        value: impl Into<i64>,
    ) {
        debug_assert!(GAUGES.iter().any(|(known, _)| *known == name));
        self.whole.entry(name).or_default().get_or_create(&labels(pairs)).set(value.into());
    }

    pub(crate) fn add<const N: usize>(
        &mut self,
        name: &'static str,
        pairs: [(&'static str, &str); N],
        value: f64,
    ) {
        debug_assert!(GAUGES.iter().any(|(known, _)| *known == name));
        self.fractional.entry(name).or_default().get_or_create(&labels(pairs)).inc_by(value);
    }

    /// With the counters and histograms.
    pub fn encode(self) -> Result<String, std::fmt::Error> {
        self.encode_with(&TOTALS.registry)
    }

    pub(crate) fn encode_alone(self) -> Result<String, std::fmt::Error> {
        self.encode_with(&Registry::default())
    }

    fn encode_with(mut self, totals: &Registry) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("nodeherd");
        let mut text = String::new();
        for (name, help) in GAUGES {
            match self.fractional.remove(name) {
                Some(gauges) => registry.register(name, help, gauges),
                None => registry.register(name, help, self.whole.remove(name).unwrap_or_default()),
            }
        }
        encode_registry(&mut text, &registry)?;
        encode_registry(&mut text, totals)?;
        encode_eof(&mut text).map(|()| text)
    }
}
