use super::rig::Rig;
use crate::{
    model::{
        Cause, Condition, ConditionStatus, FailureCode, NodeEdit, Phase, Power, Starter, Urgency, Verdict,
        WaitReason, ZoneMode,
    },
    plan::Action,
};

fn model(rig: &Rig) -> &Condition {
    rig.group.conditions.get("ModelUpdated").unwrap()
}

#[test]
fn a_roll_halts_on_failing_vms_and_undoing_the_edit_recovers_it() {
    let mut rig = Rig::ready(&["a"], 3);
    let old = rig.names();
    rig.group.definition.image = Some("broken".into());
    rig.joins_hang = true;
    rig.run(3000);
    assert_eq!(rig.in_phase(Phase::Ready), 3);
    assert!(model(&rig).message.contains("halted") && model(&rig).message.contains("BootTimeout"));
    rig.group.definition.image = None;
    rig.run(700);
    assert_eq!((rig.names(), model(&rig).status), (old, ConditionStatus::True));
}

#[test]
fn a_roll_leaves_the_zones_even() {
    let mut rig = Rig::ready(&["a", "b", "c"], 6);
    let old = rig.names();
    rig.group.definition.image = Some("new".into());
    rig.run(200);
    assert_eq!(rig.per_zone(), [2, 2, 2]);
    assert!(rig.names().iter().all(|name| !old.contains(name)));
}

#[test]
fn a_cluster_upgrade_marks_vms_and_waits() {
    let mut rig = Rig::ready(&["a"], 2);
    rig.cluster.info.as_mut().unwrap().version = "1.35.0".parse().unwrap();
    rig.run(100);
    assert!(rig.calls.is_empty() && model(&rig).message.contains("the cluster's version"));
    rig.vms.iter_mut().for_each(|vm| vm.propose(Cause::Rolled, true));
    rig.run(100);
    assert!(rig.vms.iter().all(|vm| vm.build.as_ref().unwrap().kubernetes_version.minor == 35));
}

#[test]
fn after_a_host_reboot_every_vm_is_started_and_none_replaced() {
    let mut rig = Rig::ready(&["a"], 5);
    let names = rig.names();
    names.iter().for_each(|name| rig.set_power(name, Some(Power::Off)));
    rig.run(60);
    assert_eq!((rig.names(), rig.in_phase(Phase::Ready)), (names, 5));
}

#[test]
fn with_repair_off_a_lost_vm_is_only_reported() {
    let mut rig = Rig::ready(&["a"], 2);
    rig.group.definition.repair.enabled = false;
    let names = rig.names();
    rig.set_power(&names[0], None);
    rig.set_power(&names[1], Some(Power::Off));
    rig.run(3600);
    assert_eq!((rig.waits(), rig.calls), (vec![WaitReason::RepairPaused; 2], vec![]));
}

#[test]
fn a_start_that_fails_leaves_the_vm_stopped_with_the_cause() {
    let mut rig = Rig::ready(&["a"], 1);
    rig.vms[0].begin_stop(Urgency::Usual, rig.now);
    rig.run(30);
    rig.launch_fault = Some(FailureCode::HostFull);
    rig.vms[0].start(Starter::Caller, rig.now);
    rig.run(3600);
    assert_eq!((rig.vms[0].phase(), rig.calls_of(&Action::Start)), (Phase::Stopped, 1));
    assert_eq!(rig.vms[0].call_error.as_ref().unwrap().code, FailureCode::HostFull);
}

#[test]
fn a_node_that_is_ready_from_before_the_stop_stays_cordoned() {
    let mut rig = Rig::ready(&["a"], 1);
    let name = rig.names().remove(0);
    rig.vms[0].begin_stop(Urgency::Usual, rig.now);
    rig.run(30);
    rig.cluster.nodes.get_mut(&name).unwrap().ready = Verdict::holds("KubeletReady");
    rig.vms[0].start(Starter::Caller, rig.now);
    rig.run(30);
    assert!(rig.cluster.nodes[&name].cordoned);
    rig.cluster.nodes.get_mut(&name).unwrap().boot_id = "new".into();
    rig.run(5);
    assert!(!rig.cluster.nodes[&name].cordoned && rig.vms[0].phase() == Phase::Ready);
}

#[test]
fn a_cordon_is_taken_off_though_the_watch_does_not_show_it_yet() {
    let mut rig = Rig::ready(&["a"], 1);
    let stale = rig.cluster.nodes.clone();
    rig.drains_blocked = true;
    rig.vms[0].begin_stop(Urgency::Usual, rig.now);
    rig.run(5);
    rig.cluster.nodes = stale;
    rig.vms[0].start(Starter::Caller, rig.now);
    rig.run(10);
    let uncordon = Action::EditNode(NodeEdit { cordon: Some(false), ..NodeEdit::default() });
    assert_eq!((rig.calls_of(&uncordon), rig.vms[0].phase()), (1, Phase::Ready));
}

#[test]
fn a_surplus_node_that_cannot_go_holds_up_no_roll() {
    let mut rig = Rig::ready(&["a"], 3);
    rig.drains_blocked = true;
    rig.group.target = 2;
    rig.run(5);
    rig.calls.clear();
    rig.group.definition.image = Some("new".into());
    rig.run(30);
    assert_eq!(rig.calls_of(&Action::Launch), 1);
}

#[test]
fn a_roll_that_is_called_off_costs_no_stopped_vm() {
    let mut rig = Rig::ready(&["a"], 2);
    let stopped = rig.vms[0].name.clone();
    rig.vms[0].begin_stop(Urgency::Usual, rig.now);
    rig.run(30);
    rig.drains_blocked = true;
    rig.vms[1].propose(Cause::RolledAll, true);
    rig.run(30);
    assert!(rig.vms[1].is_leaving());
    rig.drains_blocked = false;
    rig.vms[1].propose(Cause::RolledAll, false);
    rig.run(60);
    assert_eq!(rig.vms.len(), 2);
    assert_eq!((&rig.vms[0].name, rig.vms[0].phase()), (&stopped, Phase::Stopped));
}

#[test]
fn a_node_that_registers_anew_loses_what_its_group_has_dropped_since_its_launch() {
    let mut rig = Rig::new(&["a"], 1);
    rig.group.definition.labels = [("old".into(), "yes".into())].into();
    rig.group.definition.taints =
        serde_json::from_str(r#"[{"key": "old", "effect": "NoSchedule"}]"#).unwrap();
    rig.run(30);
    let name = rig.names().remove(0);
    let first = rig.cluster.nodes[&name].clone();
    let has_old = |rig: &Rig| {
        let node = &rig.cluster.nodes[&name];
        (node.labels.value_of("old").is_some(), !node.taints.is_empty())
    };
    assert_eq!(has_old(&rig), (true, true));
    rig.group.definition.labels.clear();
    rig.group.definition.taints.clear();
    rig.run(5);
    rig.cluster.nodes.insert(name.clone(), first.clone());
    rig.run(5);
    assert_eq!(has_old(&rig), (true, true), "someone has set them on the same Node");
    rig.cluster.nodes.insert(name.clone(), crate::model::Node { uid: "new".into(), ..first });
    rig.run(5);
    assert_eq!(has_old(&rig), (false, false));
}

#[test]
fn a_lower_target_takes_a_vm_of_a_drained_zone_that_has_no_other() {
    for target in [2, 1, 0] {
        let mut rig = Rig::ready(&["a"], 3);
        rig.modes.insert("a".into(), ZoneMode::Draining);
        rig.run(30);
        assert_eq!(rig.waits(), [WaitReason::AwaitingReplacement; 3]);
        rig.group.target = target;
        rig.run(60);
        assert_eq!((rig.vms.len() as u32, rig.in_phase(Phase::Ready)), (target, target));
    }
}

#[test]
fn a_successor_that_was_launched_before_its_zone_was_cordoned_still_takes_over() {
    let mut rig = Rig::ready(&["a"], 2);
    rig.group.definition.zones.push("b".into());
    let mut wider = Rig::new(&["a", "b"], 0);
    rig.catalog = wider.catalog;
    rig.zones.extend(wider.zones.pop_last());
    rig.modes.insert("a".into(), ZoneMode::Draining);
    rig.joins_hang = true;
    rig.run(10);
    rig.modes.insert("b".into(), ZoneMode::Cordoned);
    rig.run(10);
    rig.joins_hang = false;
    rig.run(60);
    assert_eq!((rig.per_zone(), rig.in_phase(Phase::Ready)), (vec![1, 1], 2));
}

#[test]
fn a_node_that_is_taken_back_is_not_drained_by_the_same_pass() {
    let mut rig = Rig::ready(&["a"], 1);
    rig.drains_blocked = true;
    rig.group.target = 0;
    rig.run(5);
    rig.calls.clear();
    rig.group.target = 1;
    rig.vms[0].retry_at = None;
    rig.outcomes.clear();
    rig.run(5);
    assert_eq!(rig.vms[0].phase(), Phase::Ready);
    assert!(!rig.calls.iter().any(|(_, action)| matches!(action, Action::Drain(..))), "{:?}", rig.calls);
}

#[test]
fn a_surplus_node_is_taken_back_in_a_drained_zone_that_has_no_other() {
    let mut rig = Rig::ready(&["a"], 1);
    let names = rig.names();
    rig.modes.insert("a".into(), ZoneMode::Draining);
    rig.drains_blocked = true;
    rig.group.target = 0;
    rig.run(5);
    rig.group.target = 1;
    rig.run(5);
    rig.drains_blocked = false;
    rig.run(30);
    assert_eq!((rig.names(), rig.in_phase(Phase::Ready)), (names, 1));
}
