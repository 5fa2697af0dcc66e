//! Random nodes and pods, from so few names that rules often meet.

use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::support::*;

pub const NAMESPACES: [&str; 3] = ["fit-a", "fit-b", "fit-c"];
const ZONE: &str = "topology.kubernetes.io/zone";
const HOST: &str = "kubernetes.io/hostname";
/// Bound, as `volumes` makes them, but for the last two.
pub const CLAIMS: [&str; 7] =
    ["pinned", "zoned", "old-zoned", "two-zones", "exclusive", "unbound", "missing"];

pub struct Dice {
    random: StdRng,
    /// Pods ask for no resources and no volumes, so that more of them get as far as the last filters.
    pub is_calm: bool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { random: StdRng::seed_from_u64(seed), is_calm: false }
    }

    pub fn chance(&mut self, percent: u32) -> bool {
        self.random.random_range(0..100) < percent
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.random.random_range(0..items.len())].clone()
    }

    fn maybe(&mut self, percent: u32, make: impl FnOnce(&mut Self) -> Value) -> Value {
        if self.chance(percent) { make(self) } else { Value::Null }
    }

    fn one_of(&mut self, percent: u32, texts: &[&str]) -> Value {
        self.maybe(percent, |dice| dice.pick(texts).into())
    }

    fn several(&mut self, percent: u32, mut make: impl FnMut(&mut Self) -> Value) -> Value {
        self.maybe(percent, |dice| (0..dice.pick(&[1, 1, 2])).map(|_| make(dice)).collect())
    }

    pub fn node(&mut self, name: &str) -> Value {
        let is_cordoned = self.chance(10);
        let mut taints = vec![self.maybe(25, |dice| {
            json!({"key": dice.pick(&["gpu", "team"]), "value": dice.one_of(70, &["x", "y"]),
                "effect": dice.pick(&["NoSchedule", "NoExecute", "PreferNoSchedule"])})
        })];
        // The node controller would add it a moment later.
        taints.extend(
            is_cordoned.then(|| json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})),
        );
        let room = json!({
            "cpu": self.pick(&["1100m", "2", "4"]), "memory": self.pick(&["2G", "2Gi", "8Gi"]), "pods": self.pick(&["4", "30", "30"]),
            "ephemeral-storage": self.one_of(80, &["10Gi"]), "example.com/card": self.one_of(40, &["1", "2"]),
            "hugepages-2Mi": self.one_of(40, &["4Mi"]),
        });
        without_nulls(json!({
            "metadata": {"name": name, "labels": {HOST: name, ZONE: self.one_of(85, &["a", "b", "c"]),
                "disk": self.one_of(70, &["ssd", "hdd"]), "rack": self.one_of(80, &["1", "2", "10", "top"])}},
            "spec": {"unschedulable": is_cordoned, "taints": taints},
            "status": {"capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]},
        }))
    }

    fn container(&mut self, name: &str) -> Value {
        let (card, pages) = (self.one_of(5, &["1", "2"]), self.one_of(3, &["2Mi", "4Mi"]));
        let memory =
            self.one_of(if pages.is_null() { 50 } else { 100 }, &["0", "100M", "0.5Gi", "1G", "1Gi", "2e9"]);
        let amounts = json!({"cpu": self.one_of(60, &["0", "50m", "100m", "0.55", "1", "1.1"]), "memory": memory,
            "ephemeral-storage": self.one_of(10, &["4Gi", "6Gi"])});
        let mut resources = json!({"limits": {"example.com/card": card, "hugepages-2Mi": pages}});
        json_patch::merge(&mut resources, &json!({self.pick(&["requests", "requests", "limits"]): amounts}));
        json!({"name": name, "image": "none", "resources": (!self.is_calm).then_some(resources)})
    }

    fn node_rule(&mut self) -> Value {
        let (key, values) = self.pick(&[(ZONE, ["a", "b"]), ("disk", ["ssd", "hdd"]), ("rack", ["1", "10"])]);
        match self.pick(&["In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]) {
            operator @ ("Gt" | "Lt") => {
                json!({"key": "rack", "operator": operator, "values": [self.pick(&["1", "2", "9"])]})
            }
            operator @ ("In" | "NotIn") => {
                json!({"key": key, "operator": operator, "values": values[..self.pick(&[1, 2])]})
            }
            operator => json!({"key": key, "operator": operator}),
        }
    }

    fn pod_selector(&mut self) -> Value {
        let app = self.pick(&["web", "db", "cache"]);
        let rule = |operator: &str, values| json!({"matchExpressions": [{"key": "app", "operator": operator, "values": values}]});
        let plain = json!({"matchLabels": {"app": app}});
        let rare = [
            rule("In", json!([app, "db"])),
            rule("NotIn", json!([app])),
            rule("Exists", json!([])),
            json!({}),
            Value::Null,
        ];
        if self.chance(65) { plain } else { self.pick(&rare) }
    }

    fn pod_term(&mut self) -> Value {
        let selector = self.pod_selector();
        let keys = self.maybe(if selector.is_null() { 0 } else { 20 }, |_| json!(["rev"]));
        json!({
            "labelSelector": selector, "topologyKey": self.pick(&[HOST, HOST, ZONE, "rack"]),
            self.pick(&["matchLabelKeys", "mismatchLabelKeys"]): keys,
            "namespaces": self.maybe(15, |dice| json!([dice.pick(&NAMESPACES)])),
            "namespaceSelector": self.maybe(25, |dice| dice.pick(&[json!({}), json!({"matchLabels": {"team": "x"}})])),
        })
    }

    fn spread(&mut self, key: &str) -> Value {
        let (selector, is_hard) = (self.pod_selector(), self.chance(90));
        let keys = self.maybe(if selector.is_null() { 0 } else { 20 }, |_| json!(["rev"]));
        json!({
            "labelSelector": selector, "matchLabelKeys": keys, "topologyKey": key, "maxSkew": self.pick(&[1, 1, 1, 2]),
            "whenUnsatisfiable": if is_hard { "DoNotSchedule" } else { "ScheduleAnyway" },
            "minDomains": self.maybe(if is_hard { 20 } else { 0 }, |dice| dice.pick(&[2, 3, 5]).into()),
            "nodeAffinityPolicy": self.one_of(40, &["Honor", "Ignore"]), "nodeTaintsPolicy": self.one_of(40, &["Honor", "Ignore"]),
        })
    }

    fn toleration(&mut self) -> Value {
        let (key, effect) = (
            self.pick(&["gpu", "team", "node.kubernetes.io/unschedulable"]),
            self.one_of(40, &["NoSchedule", "NoExecute"]),
        );
        let by_value = json!({"key": key, "value": self.one_of(70, &["x", "y"]), "effect": effect});
        self.pick(&[
            by_value,
            json!({"key": key, "operator": "Exists", "effect": effect}),
            json!({"operator": "Exists", "effect": effect}),
        ])
    }

    pub fn pod(&mut self, name: &str, nodes: &[String], claim: Option<&str>) -> Value {
        const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
        let mut containers = vec![self.container("main"), self.maybe(15, |dice| dice.container("second"))];
        let mut inits = ["i0", "i1", "i2"].map(|name| {
            self.maybe(12, |dice| {
                let mut init = dice.container(name);
                init["restartPolicy"] = dice.one_of(50, &["Always"]);
                init
            })
        });
        let port = self.maybe(20, |dice| {
            json!([{"containerPort": 80, "hostPort": dice.pick(&[80, 80, 81]), "protocol": dice.one_of(30, &["TCP", "UDP"]),
                "hostIP": dice.one_of(40, &["0.0.0.0", "10.0.0.1", "10.0.0.2"])}])
        });
        (if inits[0].is_null() { &mut containers[0] } else { &mut inits[0] })["ports"] = port;
        let is_plain = containers[1].is_null()
            && inits.iter().all(Value::is_null)
            && containers[0]["resources"]["limits"]["hugepages-2Mi"].is_null();
        let node_term = |dice: &mut Self| {
            let by_name = |dice: &mut Self| json!([{"key": "metadata.name", "operator": dice.pick(&["In", "NotIn"]), "values": [dice.pick(nodes)]}]);
            json!({"matchExpressions": dice.several(90, Self::node_rule), "matchFields": dice.maybe(12, by_name)})
        };
        let claim =
            claim.map_or_else(|| self.one_of(if self.is_calm { 0 } else { 20 }, &CLAIMS), Value::from);
        without_nulls(json!({
            "metadata": {"name": name, "namespace": self.pick(&[&NAMESPACES[..], &[NAMESPACES[0]; 5]].concat()),
                "labels": {"app": self.one_of(95, &["web", "web", "db", "cache"]), "rev": self.one_of(60, &["1", "2"])}},
            "spec": {
                "containers": containers, "initContainers": inits,
                "resources": self.maybe(if is_plain { 10 } else { 0 }, |dice| json!({"requests": {"cpu": dice.pick(&["1100m", "2"])}})),
                "runtimeClassName": self.one_of(10, &["fit-overhead"]),
                "tolerations": self.several(45, Self::toleration),
                "nodeSelector": self.maybe(15, |dice| dice.pick(&[json!({"disk": "ssd"}), json!({ZONE: "a"})])),
                "affinity": {
                    "nodeAffinity": self.maybe(20, |dice| json!({REQUIRED: {"nodeSelectorTerms": dice.several(100, node_term)}})),
                    "podAffinity": {REQUIRED: self.several(20, Self::pod_term)},
                    "podAntiAffinity": {REQUIRED: self.several(15, Self::pod_term)},
                },
                "topologySpreadConstraints": [self.maybe(30, |dice| dice.spread(ZONE)), self.maybe(25, |dice| dice.spread(HOST))],
                "volumes": if claim.is_null() { claim } else { json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]) },
            },
        }))
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(without_nulls).collect(),
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key, without_nulls(value)))
            .collect(),
        other => other,
    }
}

pub fn claim(name: &str, class: &str, volume: Option<&str>) -> Value {
    let mode = if name == "exclusive" { "ReadWriteOncePod" } else { "ReadWriteMany" };
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": NAMESPACES[0]},
        "spec": {"accessModes": [mode], "storageClassName": class, "volumeName": volume, "resources": {"requests": {"storage": "1Gi"}}}})
}

pub fn volume(name: &str, class: &str, size: &str, labels: Value, zone: Option<&str>) -> Value {
    let mode = if name == "exclusive" { "ReadWriteOncePod" } else { "ReadWriteMany" };
    let affinity = zone.map(|zone| json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}]}}));
    json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name, "labels": labels},
        "spec": {"accessModes": [mode], "storageClassName": class, "capacity": {"storage": size}, "nodeAffinity": affinity,
            "csi": {"driver": "example.com", "volumeHandle": name}}})
}

pub fn class(name: &str, provisioner: &str, zone: Option<&str>) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name}, "provisioner": provisioner,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": zone.map(|zone| json!([{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}]))})
}

pub fn attach_limit(node: &str, count: u32) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "metadata": {"name": node},
        "spec": {"drivers": [{"name": "example.com", "nodeID": node, "allocatable": {"count": count}}]}})
}

pub fn capacity(class: &str, zone: &str, size: &str) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIStorageCapacity",
        "metadata": {"name": format!("{class}-{zone}"), "namespace": NAMESPACES[0]},
        "storageClassName": class, "capacity": size, "nodeTopology": {"matchLabels": {ZONE: zone}}})
}

/// What all worlds share.
pub fn fixtures() -> Vec<Value> {
    let namespace = |(name, team)| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"team": team}}});
    let mut all: Vec<_> = NAMESPACES.into_iter().zip(["x", "x", "y"]).map(namespace).collect();
    all.push(
        json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "fit-overhead"},
        "handler": "none", "overhead": {"podFixed": {"cpu": "450m", "memory": "100Mi"}}}),
    );
    let labels = [
        json!({}),
        json!({ZONE: "b"}),
        json!({"failure-domain.beta.kubernetes.io/zone": "c"}),
        json!({ZONE: "a__c"}),
        json!({}),
    ];
    for (name, labels) in CLAIMS.into_iter().zip(labels) {
        all.extend([
            volume(name, "", "1Gi", labels, (name == "pinned").then_some("a")),
            claim(name, "", Some(name)),
        ]);
    }
    all.push(json!({"apiVersion": "storage.k8s.io/v1", "kind": "CSIDriver", "metadata": {"name": "metered.example.com"},
        "spec": {"storageCapacity": true}}));
    all.push(claim("unbound", "none", None));
    all
}
