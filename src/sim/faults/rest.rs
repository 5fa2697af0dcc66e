//! Once the pods stop changing, nodeherd must stop launching and evicting, whatever a group's settings.

use rand::{RngExt, seq::IndexedRandom};
use serde_json::{Value, json};

use super::{
    GROUPS, Simulation,
    chaos::admin,
    tenants::{LABEL, PodKind, is_large},
    world::World,
};
use crate::model::VmName;

/// Five minutes are fifteen times the groups' `scaleDown.after`.
const QUIET_ROUNDS: usize = 20;
const MOST_ROUNDS: usize = 120;

impl World {
    fn has_room_for(&self, node: &VmName, pod: u32) -> bool {
        let cpus = self.nodes[node].allocatable.cpu.unwrap_or(0.0);
        self.served.contains(node) && !self.tenants.pods.contains_key(node) && (cpus >= 3.0 || !is_large(pod))
    }

    /// As the real scheduler does, it takes a node with a soft taint last.
    fn schedule_tenants(&mut self) {
        for pod in self.tenants.pending.clone() {
            let fitting =
                self.nodes.keys().filter(|node| self.takes_pods(node) && self.has_room_for(node, pod));
            if let Some(node) = fitting.min_by_key(|node| self.nodes[*node].taints.len()).cloned() {
                self.tenants.bind(pod, &node, PodKind::Plain);
            }
        }
    }
}

impl Simulation {
    fn autoscaler_settings(&mut self) -> Value {
        let rng = &mut self.rng;
        let cpu = ["300m", "950m", "2500m"].choose(rng);
        let headroom = json!({"pods": rng.random_range(1..3), "cpu": cpu});
        let when = *["underused", "underused", "empty"].choose(rng).unwrap();
        json!({
            "scaledBy": "pendingPods",
            "headroom": rng.random_bool(0.4).then_some(headroom),
            "scaleDown": {"when": when, "replace": (when == "underused").then(|| rng.random_bool(0.7))},
            "disruption": rng.random_bool(0.2).then(|| json!({"budget": 0})),
            "limits": rng.random_bool(0.3).then(|| json!({"cpus": rng.random_range(4..8)})),
        })
    }

    /// No pod comes or ends any more, and each one that is evicted is made again as it was at first.
    pub async fn come_to_rest(&mut self) {
        let ignores_tenants = self.rng.random_bool(0.3);
        self.world.get().tenants.make_way();
        for group in GROUPS {
            let mut settings = self.autoscaler_settings();
            settings["drain"] = json!({"ignore": ignores_tenants.then(|| json!([{"labels": {LABEL: ""}}]))});
            let result =
                self.process.service.patch_group(&admin(false), &group.into(), settings.clone()).await;
            self.note(format_args!("{group} is to rest with {settings}: {:?}", result.map(drop)));
        }
        {
            let world = &mut *self.world.get();
            world.tenants.are_remade = true;
            for _ in 0..self.rng.random_range(0..4) {
                world.tenants.add_pending_pod(self.rng.random());
            }
            let is_free = |node: &&VmName| world.takes_pods(node) && !world.tenants.pods.contains_key(*node);
            let free = world.nodes.keys().find(is_free).cloned();
            if let Some(node) = free.filter(|_| !ignores_tenants && self.rng.random()) {
                world.tenants.bind(self.rng.random(), &node, PodKind::Job);
            }
        }
        self.await_quiet().await;
        self.world.get().tenants.are_remade = false;
        for group in GROUPS {
            let usual = json!({"headroom": null, "limits": null, "drain": {"ignore": null}});
            self.process.service.patch_group(&admin(false), &group.into(), usual).await.ok();
        }
    }

    async fn await_quiet(&mut self) {
        let mut quiet_rounds = 0;
        for _ in 0..MOST_ROUNDS {
            let before = self.world.get().launches_and_evictions;
            {
                let world = &mut *self.world.get();
                world.run_service(&mut self.rng, 1.0);
                world.names().iter().for_each(|name| _ = world.live_and_serve(name, true));
                world.schedule_tenants();
            }
            self.advance(15_000).await;
            self.reread().await;
            let world = self.world.get();
            quiet_rounds = if world.launches_and_evictions == before { quiet_rounds + 1 } else { 0 };
            if quiet_rounds == QUIET_ROUNDS {
                return;
            }
        }
        panic!("rest: the pods do not change, and nodeherd goes on launching or evicting");
    }
}
