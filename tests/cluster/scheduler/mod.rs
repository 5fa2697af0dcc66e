//! `fit` against the real kube-scheduler. `FIT_CASES` and `FIT_SEED` make the run longer or different.
//!
//! A pod that the scheduler binds must fit that node. One that it refuses must fit none, and for the same
//! reasons on as many nodes.

mod random;

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use k8s_openapi::api::{
    core::v1 as core,
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass},
};
use kube::{Api, Client, Resource, ResourceExt, api::*};
use nodeherd::internals::{
    cluster::{Change, Cluster, kubernetes::Kubernetes},
    fit::{self, Refusal, Simulation, Surroundings},
};
use random::{Dice, NAMESPACES};
use serde::de::DeserializeOwned;

use crate::support::*;

const CASES_PER_WORLD: usize = 25;
/// For the scheduler's separate watches to show a new world.
const SETTLE: Duration = Duration::from_millis(400);

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

fn apply_all(items: Vec<Value>) {
    lab::apply(json!({"apiVersion": "v1", "kind": "List", "items": items}));
}

async fn all<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug>(client: &Client) -> Vec<K> {
    Api::all(client.clone()).list(&ListParams::default()).await.unwrap().items
}

struct World {
    client: Client,
    names: Vec<String>,
    hosts: Vec<Arc<fit::Host>>,
    surroundings: Surroundings,
    pods: Vec<core::Pod>,
}

impl World {
    fn pods_api(&self, pod: &core::Pod) -> Api<core::Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap())
    }

    async fn create(&self, pod: Value) -> core::Pod {
        let pod: core::Pod = serde_json::from_value(pod).unwrap();
        self.pods_api(&pod).create(&PostParams::default(), &pod).await.unwrap()
    }

    async fn delete(&self, pod: &core::Pod, grace: u32) -> Option<core::Pod> {
        self.pods_api(pod)
            .delete(&pod.name_any(), &DeleteParams::default().grace_period(grace))
            .await
            .unwrap()
            .left()
    }

    async fn new(client: &Client, dice: &mut Dice, id: &str) -> Self {
        let names: Vec<_> = (0..dice.pick(&[1, 2, 3, 4, 6])).map(|index| format!("{id}-{index}")).collect();
        let nodes = Api::<core::Node>::all(client.clone());
        for name in &names {
            let node = dice.node(name);
            nodes
                .create(&PostParams::default(), &serde_json::from_value(node.clone()).unwrap())
                .await
                .unwrap();
            // Admission has added not-ready.
            let taints = Patch::Merge(json!({"spec": {"taints": node["spec"]["taints"]}}));
            nodes.patch(name, &PatchParams::default(), &taints).await.unwrap();
        }
        let limits = names.iter().filter_map(|name| {
            Some(random::attach_limit(name, dice.pick(&[None, Some(0), Some(1), Some(1), Some(2)])?))
        });
        let mut objects: Vec<_> = limits.collect();
        objects
            .extend(["a", "b", "c"].map(|zone| random::capacity(id, zone, dice.pick(&["1G", "1G", "1Gi"]))));
        let (zone, size) = (dice.pick(&[None, Some("a"), Some("b")]), dice.pick(&["1Gi", "1Gi", "1G"]));
        objects.extend([
            random::class(
                id,
                dice.pick(&[
                    "example.com",
                    "metered.example.com",
                    "metered.example.com",
                    "kubernetes.io/no-provisioner",
                ]),
                dice.pick(&[None, Some("c")]),
            ),
            random::volume(id, id, size, json!({}), zone),
            random::claim(id, id, None),
        ]);
        apply_all(objects);
        let mut world = Self {
            client: client.clone(),
            names,
            hosts: Vec::new(),
            surroundings: Surroundings::default(),
            pods: Vec::new(),
        };
        for index in 0..dice.pick(&[0, 1, 2]) * world.names.len() {
            let mut pod = dice.pod(&format!("{id}-old-{index}"), &world.names, None);
            pod["spec"]["nodeName"] = dice.pick(&world.names).into();
            pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
            let pod = world.create(pod).await;
            world.pods.push(if dice.chance(20) { world.delete(&pod, 600).await.unwrap() } else { pod });
        }
        tokio::time::sleep(SETTLE).await;
        world.read_back().await;
        world
    }

    async fn read_back(&mut self) {
        use futures_util::StreamExt;
        let cluster = Kubernetes::open(Some(&lab::dir().join("kubeconfig"))).await.unwrap();
        let Some(Ok(Change::All(nodes))) = cluster.watch_nodes().next().await else { panic!("no listing") };
        let limits = all::<CSINode>(&self.client).await;
        let with_limits = |host: fit::Host| {
            let own = limits.iter().find(|limits| limits.name_any() == *host.name);
            Arc::new(fit::Host { attach_limits: own.map(fit::attach_limits).unwrap_or_default(), ..host })
        };
        self.hosts = nodes.iter().map(fit::Host::of).map(with_limits).collect();
        let Surroundings { namespaces, storage } = &mut self.surroundings;
        for space in all::<core::Namespace>(&self.client).await {
            namespaces.insert(fit::symbol(&space.name_any()), fit::LabelSet::of([space.labels()]));
        }
        for claim in all::<core::PersistentVolumeClaim>(&self.client).await {
            storage.claims.insert(
                format!("{}/{}", claim.namespace().unwrap(), claim.name_any()),
                fit::Claim::of(claim),
            );
        }
        for driver in all::<CSIDriver>(&self.client).await {
            storage.drivers.insert(driver.name_any(), driver.spec.storage_capacity == Some(true));
        }
        for capacity in all::<CSIStorageCapacity>(&self.client).await {
            storage.capacities.insert(capacity.name_any(), fit::Capacity::of(capacity));
        }
        storage.volumes.extend(
            all::<core::PersistentVolume>(&self.client)
                .await
                .into_iter()
                .map(|it| (it.name_any(), fit::Volume::of(it))),
        );
        storage.classes.extend(
            all::<StorageClass>(&self.client)
                .await
                .into_iter()
                .map(|it| (it.name_any(), fit::StorageClass::of(it))),
        );
    }

    /// By node; and whether the refusal is of the pod as a whole. Half of the pods come after the
    /// shape is prepared, so that both making and keeping the counts are tried.
    fn ours(&self, pod: &core::Pod) -> (BTreeMap<String, Option<Refusal>>, bool) {
        let mut simulation = Simulation::new(&self.surroundings);
        self.hosts.iter().for_each(|host| _ = simulation.add_node(host.clone()));
        let (early, late) = self.pods.split_at(self.pods.len() / 2);
        let mut shape = 0;
        for pods in [early, late] {
            for pod in pods {
                let node = self
                    .hosts
                    .iter()
                    .position(|host| Some(&*host.name) == pod.spec.as_ref().unwrap().node_name.as_ref());
                let id = simulation.shape_id(&fit::shape_of(pod).into());
                simulation.place(id, node.unwrap(), 1);
            }
            shape = simulation.prepare(&fit::shape_of(pod).into());
        }
        let verdict = |(node, host): (usize, &Arc<fit::Host>)| {
            (host.name.to_string(), simulation.refusal(shape, node, true))
        };
        (self.hosts.iter().enumerate().map(verdict).collect(), simulation.refusal_everywhere(shape).is_some())
    }

    /// The node, or the scheduler's message. A volume that is never provisioned shows the node on its claim.
    async fn theirs(&self, pod: &core::Pod, claim: Option<&str>) -> Result<String, String> {
        for _ in 0..5000 {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let seen = self.pods_api(pod).get(&pod.name_any()).await.unwrap();
            let mut node = seen.spec.unwrap().node_name;
            if let Some(claim) = claim {
                let claims =
                    Api::<core::PersistentVolumeClaim>::namespaced(self.client.clone(), NAMESPACES[0]);
                node = node.or(claims
                    .get(claim)
                    .await
                    .unwrap()
                    .annotations()
                    .get("volume.kubernetes.io/selected-node")
                    .cloned());
            }
            let refusal = seen
                .status
                .unwrap()
                .conditions
                .into_iter()
                .flatten()
                .find(|condition| condition.status == "False");
            match (node, refusal) {
                (Some(node), _) => return Ok(node),
                (_, Some(condition)) => return Err(condition.message.unwrap()),
                _ => {}
            }
        }
        panic!("the scheduler never decided on {}", pod.name_any());
    }

    async fn clear(self) {
        let (at_once, all) = (DeleteParams::default().grace_period(0), ListParams::default());
        for namespace in NAMESPACES {
            Api::<core::Pod>::namespaced(self.client.clone(), namespace)
                .delete_collection(&at_once, &all)
                .await
                .unwrap();
        }
        for name in &self.names {
            Api::<core::Node>::all(self.client.clone()).delete(name, &at_once).await.unwrap();
        }
    }
}

/// From "0/3 nodes are available: 1 REASON, 2 REASON. preemption: ...".
fn counted_reasons(message: &str) -> BTreeMap<String, usize> {
    let list = message.split_once(": ").unwrap().1.split(". ").next().unwrap().trim_end_matches('.');
    let mut counts = BTreeMap::new();
    for (count, reason) in list.split(", ").map(|item| item.split_once(' ').unwrap()) {
        let reason =
            if reason.contains("untolerated taint") { "node(s) had untolerated taint(s)" } else { reason };
        *counts.entry(reason.to_owned()).or_default() += count.parse::<usize>().unwrap();
    }
    counts
}

#[tokio::test]
async fn fit_agrees_with_the_scheduler() {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    let (cases, seed) = (setting("FIT_CASES", 400) as usize, setting("FIT_SEED", 1));
    apply_all(random::fixtures());
    until("claims to bind", || lab::kubectl("get pvc -n fit-a").matches("Bound").count() == 5);
    until("service accounts", || {
        NAMESPACES.iter().all(|space| lab::objects(&format!("sa -n {space}")).len() == 1)
    });
    let (client, mut dice) = (Client::try_default().await.unwrap(), Dice::new(seed));
    let (mut bound, mut seen, mut disagreements) = (0, BTreeMap::<String, usize>::new(), Vec::new());
    for world in 0..cases.div_ceil(CASES_PER_WORLD) {
        let id = format!("fit-{seed}-{world}");
        dice.is_calm = world % 3 == 2;
        let mut world = World::new(&client, &mut dice, &id).await;
        for case in 1..=CASES_PER_WORLD {
            // A pod that waits for its volume stays in the scheduler's cache, so it comes last.
            let claim = (case == CASES_PER_WORLD).then_some(id.as_str());
            let mut pod = world.create(dice.pod(&format!("{id}-{case}"), &world.names, claim)).await;
            let ((ours, is_whole), theirs) = (world.ours(&pod), world.theirs(&pod, claim).await);
            let mut reasons = BTreeMap::new();
            for reason in ours.values().flatten().flat_map(|refusal| &refusal.reasons) {
                *reasons.entry(reason.clone()).or_default() += 1;
            }
            let agree = match &theirs {
                Ok(node) => ours[node].is_none(),
                // Nodes that a pre-filter drops get no reason of their own.
                Err(message) if is_whole || message.contains("satisfy plugin") => {
                    ours.values().all(Option::is_some)
                }
                Err(message) => {
                    reasons.keys().for_each(|reason| *seen.entry(reason.clone()).or_default() += 1);
                    ours.values().all(Option::is_some) && counted_reasons(message) == reasons
                }
            };
            if !agree {
                disagreements.push(format!("{}\nscheduler: {theirs:?}\nfit: {ours:?}", json!(pod.spec)));
            }
            bound += usize::from(theirs.is_ok());
            match theirs {
                Ok(node) if dice.chance(40) => {
                    pod.spec.as_mut().unwrap().node_name = Some(node);
                    world.pods.push(pod);
                }
                _ => _ = world.delete(&pod, 0).await,
            }
        }
        world.clear().await;
    }
    lab::kubectl("delete namespace fit-a fit-b fit-c --wait=false");
    lab::kubectl("delete csinodes,csidrivers --all");
    println!(
        "{cases} cases, {bound} bound, {} disagreements; refusals compared: {seen:#?}",
        disagreements.len()
    );
    assert!(disagreements.is_empty(), "{}", disagreements[..disagreements.len().min(5)].join("\n\n"));
    assert!(seen.contains_key("node(s) exceed max volume count"), "no case has met an attach limit");
    assert!((cases / 4..cases * 3 / 4).contains(&bound) && seen.len() >= 16, "the cases are too one-sided");
}
