//! Each rule by itself. `tests/cluster/scheduler` compares them together with the real scheduler.

mod filters;
mod packing;
mod requests;

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    fit::{Host, Resources, SharedShape, Simulation, shape_of},
    model::{HOSTNAME_LABEL, Labels, ZONE_LABEL},
};

/// A pod of the app `web` that requests `cpu`, with `spec` merged in.
fn pod(cpu: &str, spec: Value) -> SharedShape {
    let container = json!({"name": "main", "resources": {"requests": {"cpu": cpu}}});
    let mut pod = json!({"metadata": {"namespace": "default", "labels": {"app": "web"}}, "spec": {"containers": [container]}});
    json_patch::merge(&mut pod["spec"], &spec);
    shape_of(&serde_json::from_value(pod).unwrap()).into()
}

fn plain(cpu: &str) -> SharedShape {
    pod(cpu, json!({}))
}

fn node(name: &str, zone: &str, cpus: f64) -> Host {
    let labels = Labels::from([(HOSTNAME_LABEL.into(), name.into()), (ZONE_LABEL.into(), zone.into())]);
    Host::new(name, &labels, &[], Resources::of([("cpu", cpus), ("memory", 4e9), ("pods", 110.0)]))
}

fn add(simulation: &mut Simulation, host: Host, pods: &[&SharedShape]) -> usize {
    let node = simulation.add_node(Arc::new(host));
    for pod in pods {
        let shape = simulation.shape_id(pod);
        simulation.place(shape, node, 1);
    }
    node
}

fn term(topology_key: &str) -> Value {
    json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": topology_key})
}

fn spread_over_zones() -> SharedShape {
    let mut constraint = term(ZONE_LABEL);
    json_patch::merge(&mut constraint, &json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}));
    pod("100m", json!({"topologySpreadConstraints": [constraint]}))
}

fn with_affinity(kind: &str, topology_key: &str) -> SharedShape {
    pod(
        "100m",
        json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term(topology_key)]}}}),
    )
}
