//! What the autoscaler does when the scheduler or the eviction API is not of its mind, on a cluster in memory.

use std::time::Duration;

use nodeherd::internals::{
    api::Outcome,
    cluster::{Change, Update, pods::Budget},
    model::*,
};

use crate::support::{Value, json, scene::*};

const MINUTE: Duration = Duration::from_mins(1);

fn with_nodes(count: usize) -> Scene {
    let mut scene = Scene::new("[machine_types]\nsmall = { cpus = 2, memory = '4Gi', disk = '20Gi' }\n");
    scene.add_group("small", json!({}));
    (0..count).for_each(|index| scene.add_vm("small", &format!("n{index}"), "a", Phase::Ready));
    scene
}

/// Decides each half minute, and gives each VM that is asked for its Node at once. Returns the minutes of the launches.
fn launches_within(scene: &mut Scene, minutes: u64) -> Vec<u64> {
    let mut launches = Vec::new();
    for step in 0..minutes * 2 {
        scene.decide();
        for order in scene.decide().orders.into_values().flatten() {
            let Order::Add { vms, .. } = order else { continue };
            for _ in vms {
                launches.push(step / 2);
                scene.add_vm("small", &format!("new{step}-{}", launches.len()), "a", Phase::Ready);
                let ready_at = scene.now + Duration::from_secs(1);
                scene.group("small").1.last_mut().unwrap().phase_since = ready_at;
            }
        }
        scene.now += MINUTE / 2;
    }
    launches
}

#[test]
fn pods_that_the_scheduler_refuses_everywhere_cost_one_node_and_ever_rarer_tries() {
    let mut scene = with_nodes(3);
    scene.add_pods("web", 3, "1500m", &Value::Null);
    let launches = launches_within(&mut scene, 8 * 60);
    let hours: Vec<_> = launches.iter().map(|minute| minute / 60).collect();
    assert_eq!((launches[0], hours), (1, vec![0, 1, 3, 7]));
    let answer = &scene.decide().report.pending[0];
    assert_eq!((answer.outcome, answer.pods.len()), (Outcome::ScaleUpBlocked, 3));
    assert!(answer.message.contains("a new node did not help"), "{}", answer.message);
}

#[test]
fn a_scheduler_that_is_only_busy_is_not_doubted() {
    let mut scene = with_nodes(1);
    scene.add_pods("web", 10, "100m", &Value::Null);
    for index in (1..10).rev() {
        assert_eq!(launches_within(&mut scene, 1), [0; 0]);
        let mut pod = pod_object(&format!("web-{index}"), "web", "100m", &Value::Null);
        pod.spec.as_mut().unwrap().node_name = Some("n0".into());
        scene.put(&pod);
    }
}

#[test]
fn a_budget_is_judged_in_all_of_its_fields() {
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    let unready = json!({"phase": "Running", "conditions": null});
    let disrupted: serde_json::Map<_, _> =
        (0..2001).map(|it| (it.to_string(), json!("2027-01-01T00:00:00Z"))).collect();
    let always = json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}});
    for (pod, change, holds) in [
        (&ready, json!({}), true),
        (&ready, json!({"status": {"disruptionsAllowed": 1}}), false),
        (&ready, json!({"status": {"disruptionsAllowed": 1, "observedGeneration": 1}}), true),
        (&ready, json!({"status": {"disruptionsAllowed": 1, "disruptedPods": disrupted}}), true),
        (&ready, always.clone(), true),
        (&unready, json!({}), true),
        (&unready, always, false),
        (&unready, json!({"status": {"currentHealthy": 1}}), false),
        (&unready, json!({"status": {"desiredHealthy": 0}}), true),
        (&json!({"phase": "Pending"}), json!({}), false),
    ] {
        let mut scene = with_nodes(2);
        scene.run_pod("web", "n0", "100m", &json!({"status": pod}));
        scene.run_pod("other", "n1", "1", &Value::Null);
        let mut budget = json!({"metadata": {"namespace": "default", "generation": 2},
            "spec": {"selector": {"matchLabels": {"app": "web"}}},
            "status": {"observedGeneration": 2, "disruptionsAllowed": 0, "currentHealthy": 0, "desiredHealthy": 1, "expectedPods": 1}});
        json_patch::merge(&mut budget, &change);
        let budget = Budget::of(&serde_json::from_value(budget).unwrap());
        scene.view.apply(Update::Budgets(Change::Put(("default/web".into(), budget))));
        assert_eq!(
            scene.decide().report.nodes[0].keep.code() == "Budget",
            holds,
            "{pod} {:.200}",
            change.to_string()
        );
    }
}

#[test]
fn pods_that_all_differ_get_one_node_too_and_a_pod_that_is_bound_ends_the_pause() {
    let mut scene = with_nodes(3);
    let indexed = |index: usize| {
        pod_object(
            &format!("web-{index}"),
            "web",
            "1500m",
            &json!({"metadata": {"labels": {"index": index.to_string()}}}),
        )
    };
    (0..3).for_each(|index| scene.put(&indexed(index)));
    assert_eq!(launches_within(&mut scene, 30), [1]);
    let mut bound = indexed(0);
    bound.spec.as_mut().unwrap().node_name = Some("n0".into());
    scene.put(&bound);
    (3..6).for_each(|index| scene.put(&indexed(index)));
    assert_eq!(launches_within(&mut scene, 1), [0, 0]);
}
