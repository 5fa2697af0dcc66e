//! A cluster and its groups in memory, for decisions without a server.

use std::time::Duration;

use jiff::Timestamp;
use nodeherd::internals::{
    autoscale::{self, Decision, Facts, Memory, View},
    cluster::{Change, Update, pods::Pod},
    config::Config,
    model::*,
};
use serde_json::{Value, json};

pub struct Scene {
    pub now: Timestamp,
    pub catalog: Catalog,
    pub view: View,
    pub records: GroupsSnapshot,
    pub cluster: ClusterState,
    pub zones: std::collections::BTreeMap<ZoneName, ZoneState>,
    pub memory: Memory,
}

/// Unschedulable, of a ReplicaSet, with `more` merged into it.
pub fn pod_object(name: &str, app: &str, cpu: &str, more: &Value) -> k8s_openapi::api::core::v1::Pod {
    let mut pod = json!({
        "metadata": {"name": name, "namespace": "default", "uid": name, "labels": {"app": app},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true}]},
        "spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu, "memory": "64Mi"}}}]},
        "status": {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]},
    });
    if !more.is_null() {
        json_patch::merge(&mut pod, more);
    }
    serde_json::from_value(pod).unwrap()
}

pub fn spread(app: &str, key: &str) -> Value {
    json!({"spec": {"topologySpreadConstraints": [{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {"matchLabels": {"app": app}}}]}})
}

/// `kind` is `podAffinity` or `podAntiAffinity`.
pub fn affinity(kind: &str, app: &str, key: &str) -> Value {
    json!({"spec": {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution":
        [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}}}})
}

impl Scene {
    /// Zones `a`, `b` and `c`, and these tables.
    pub fn new(tables: &str) -> Self {
        let zones = ["a", "b", "c"].map(|zone| super::sim_zone(zone, "")).concat();
        let config = format!("{}{zones}{tables}", super::SIMULATED);
        let catalog = Config::parse(&config, "/".as_ref()).unwrap().catalog;
        let up = || ZoneState { reach: Reach::Up, ..ZoneState::default() };
        let join = Ok(JoinTarget::default());
        let info = Some(ClusterInfo { identity: String::new(), version: "1.34".parse().unwrap(), join });
        Self {
            now: Timestamp::from_second(1_800_000_000).unwrap(),
            zones: catalog.zones.keys().map(|name| (name.clone(), up())).collect(),
            catalog,
            view: View::default(),
            records: GroupsSnapshot::default(),
            cluster: ClusterState { info, ..ClusterState::default() },
            memory: Memory::default(),
        }
    }

    pub fn add_group(&mut self, name: &str, more: Value) {
        let mut body = super::group(name, json!({"scaledBy": "pendingPods"}));
        json_patch::merge(&mut body, &more);
        let definition = Definition::read(body, &self.catalog, None).unwrap();
        self.records.groups.push((Group { target: 0, ..Group::new(definition, self.now) }, Vec::new()));
    }

    pub fn group(&mut self, name: &str) -> &mut (Group, Vec<Vm>) {
        self.records.groups.iter_mut().find(|(group, _)| group.name().as_str() == name).unwrap()
    }

    /// A Ready one has its Node, with all of the machine allocatable.
    pub fn add_vm(&mut self, group: &str, name: &str, zone: &str, phase: Phase) {
        let long_ago = self.now - Duration::from_hours(1);
        let (group, vms) =
            self.records.groups.iter_mut().find(|(it, _)| it.name().as_str() == group).unwrap();
        let mut record =
            serde_json::to_value(Vm::requested(name.into(), &group.definition, long_ago)).unwrap();
        json_patch::merge(&mut record, &json!({"zone": zone, "phase": phase}));
        let vm: Vm = serde_json::from_value(record).unwrap();
        let machine = &self.catalog.machine_types[&vm.machine_type];
        let LabelsAndTaints { labels, taints } =
            LabelsAndTaints::of_new_node(name, &group.definition, machine, &vm.zone, None);
        let node = Node {
            name: vm.name.clone(),
            provider_id: None,
            ready: Verdict::holds("Ready"),
            cordoned: false,
            uid: String::new(),
            is_protected: false,
            leaving: None,
            hooks: Vec::new(),
            has_attached_volumes: false,
            quiesced: None,
            boot_id: String::new(),
            labels: LabelSet::of([&labels]),
            taints,
            resources: machine.resources.clone(),
            allocatable: Allocatable::capacity(machine),
            address: None,
        };
        self.cluster.nodes.extend((phase == Phase::Ready).then(|| (vm.name.clone(), node)));
        self.cluster.nodes_version += 1;
        group.target += 1;
        vms.push(vm);
    }

    pub fn put(&mut self, pod: &k8s_openapi::api::core::v1::Pod) {
        self.view.apply(Update::Pods(Change::Put(Pod::of(pod).unwrap())));
    }

    /// Pending pods named `APP-0` and so on.
    pub fn add_pods(&mut self, app: &str, count: usize, cpu: &str, more: &Value) {
        let mut pod = pod_object("", app, cpu, more);
        for index in 0..count {
            pod.metadata.name = Some(format!("{app}-{index}"));
            self.put(&pod);
        }
    }

    pub fn run_pod(&mut self, name: &str, node: &str, cpu: &str, more: &Value) {
        let mut pod = pod_object(name, name, cpu, more);
        pod.spec.as_mut().unwrap().node_name = Some(node.into());
        self.put(&pod);
    }

    pub fn decide(&mut self) -> Decision {
        self.view.take_nodes(&self.cluster);
        let Self { now, catalog, view, records, zones, cluster, memory } = self;
        autoscale::decide(
            Facts { now: *now, catalog, view, records, zones, cluster: cluster.info.as_ref() },
            memory,
        )
    }
}
