mod bounds;
mod calendar;
mod pool;
mod rig;
mod upkeep;

use rig::Rig;

use super::Action;
use crate::model::{
    BoundPod, Bytes, ClusterState, FailureCode, Machine, Phase, Power, Reach, Verdict, WaitReason,
};

fn down() -> Reach {
    Reach::Down(FailureCode::ZoneUnreachable.because("as the test asked"))
}

#[test]
fn zones_stay_even_growing_and_shrinking() {
    let mut rig = Rig::ready(&["a", "b", "c"], 8);
    assert_eq!(rig.per_zone(), [3, 3, 2]);
    rig.group.target = 3;
    rig.run(30);
    assert_eq!(rig.per_zone(), [1, 1, 1]);
}

#[test]
fn launches_run_in_parallel_up_to_the_zones_limit() {
    let mut rig = Rig::new(&["a", "b"], 10);
    rig.tick();
    assert_eq!(rig.in_phase(Phase::Launching), 4);
    assert_eq!(rig.waits().iter().filter(|reason| **reason == WaitReason::LaunchQueued).count(), 6);
}

#[test]
fn a_group_that_waits_for_a_download_hears_of_its_progress() {
    let mut rig = Rig::new(&["a"], 1);
    let published = rig.catalog.images.named("debian-12", crate::model::Arch::Amd64).unwrap();
    rig.catalog.images.configured.insert("base".into(), published.source);
    rig.group.definition.image = Some("base".into());
    rig.tick();
    assert!(rig.is_waiting && rig.vms[0].wait.as_ref().unwrap().message == "downloading image base");
}

#[test]
fn a_freed_launch_slot_is_used_again_at_once_unless_another_group_waits() {
    for (others_queued, launching) in [(0, 2), (1, 0)] {
        let mut rig = Rig::new(&["a"], 10);
        rig.others_queued = others_queued;
        rig.run(3);
        assert_eq!((rig.in_phase(Phase::Booting), rig.in_phase(Phase::Launching)), (2, launching));
    }
}

#[test]
fn launches_that_have_just_finished_do_not_make_a_zone_look_full() {
    let mut rig = Rig::new(&["a"], 10);
    rig.zones.get_mut(&"a".into()).unwrap().inventory.free_memory = Some(Bytes(3 << 30));
    rig.run(3);
    assert_eq!(rig.in_phase(Phase::Booting), 2);
    assert!(!rig.waits().contains(&WaitReason::NoZoneAvailable));
}

#[test]
fn the_pause_between_failed_launches_doubles_up_to_its_cap() {
    let mut rig = Rig::new(&["a"], 1);
    rig.launch_fault = Some(FailureCode::ProviderFailed);
    rig.run(2600);
    let times = |reason: &str| -> Vec<_> {
        rig.events.iter().filter(|e| e.reason == reason).map(|e| e.time.as_second()).collect()
    };
    let pauses: Vec<_> = times("ProviderFailed")
        .iter()
        .zip(&times("Launching")[1..])
        .map(|(failed, next)| next - failed)
        .collect();
    assert_eq!(pauses, [10, 20, 40, 80, 160, 320, 600, 600, 600]);
}

#[test]
fn a_vm_that_waits_for_the_one_trial_after_a_back_off_is_not_overdue() {
    let mut rig = Rig::new(&["a"], 2);
    rig.launch_fault = Some(FailureCode::ProviderFailed);
    rig.run(5);
    rig.launch_fault = None;
    rig.joins_hang = true;
    rig.run(60);
    assert!(rig.waits().contains(&WaitReason::BackingOff));
    assert!(!rig.events.iter().any(|event| event.reason == "Overdue"));
}

#[test]
fn a_guest_that_never_reports_is_given_up_at_its_deadline() {
    let mut rig = Rig::new(&["a"], 1);
    rig.joins_hang = true;
    rig.run(15 * 60);
    assert_eq!(rig.in_phase(Phase::Booting), 1);
    rig.run(8);
    assert_eq!(rig.vms[0].failure.as_ref().unwrap().code, FailureCode::BootTimeout);
    assert_eq!(rig.per_zone(), [0]);
}

#[test]
fn a_burst_is_opened_to_pods_only_once_its_nodes_hosts_are_known() {
    let mut rig = Rig::new(&["a"], 2);
    let hosts = ["h1", "h2"].map(|host| (host.into(), Default::default()));
    rig.zones.get_mut(&"a".into()).unwrap().inventory.hosts = hosts.into();
    rig.tick();
    rig.vms.iter_mut().for_each(|vm| vm.request.awaits_peers = true);
    rig.run(20);
    assert_eq!(rig.vms.iter().filter(|vm| vm.joined && vm.request.awaits_peers).count(), 2);
    rig.vms.iter_mut().for_each(|vm| vm.host = Some("h1".into()));
    rig.run(5);
    assert_eq!(rig.in_phase(Phase::Ready), 2);
}

#[test]
fn a_removal_goes_in_order() {
    let mut rig = Rig::ready(&["a"], 1);
    rig.group.target = 0;
    rig.run(30);
    let calls: Vec<_> = rig.calls.iter().map(|(_, action)| action.to_string()).collect();
    assert_eq!(calls, ["Drain", "EditNode", "ShutDown", "DeleteMachine", "DeleteNode"]);
}

#[test]
fn an_adopted_vm_loses_the_token_that_its_lost_record_had() {
    let mut rig = Rig::ready(&["a"], 1);
    rig.calls.clear();
    rig.vms[0].enter_as_adopted(rig.now);
    rig.run(5);
    assert_eq!(rig.calls_of(&Action::DeleteToken), 1);
}

#[test]
fn a_talos_vm_joins_without_any_call_for_a_token() {
    let mut rig = Rig::new(&["a"], 1);
    rig.catalog.join_method = crate::model::JoinMethod::Talos;
    rig.run(30);
    assert_eq!(rig.vms[0].phase(), Phase::Ready);
    assert!(
        rig.calls.iter().all(|(_, call)| !matches!(call, Action::CreateToken { .. } | Action::DeleteToken))
    );
}

#[test]
fn an_expired_token_is_given_up_only_if_the_cluster_refuses_to_delete_it() {
    for (fault, is_kept) in [(FailureCode::ClusterUnreachable, true), (FailureCode::ClusterForbidden, false)]
    {
        let mut rig = Rig::new(&["a"], 1);
        rig.token_fault = Some(fault);
        rig.run(30);
        rig.now = rig.vms[0].token.as_ref().unwrap().expires_at;
        rig.run(30);
        assert_eq!(rig.vms[0].token.is_some(), is_kept, "{fault}");
    }
}

#[test]
fn no_deadline_ends_a_blocked_drain() {
    let mut rig = Rig::ready(&["a"], 1);
    rig.group.target = 0;
    rig.drains_blocked = true;
    rig.run(7200);
    assert_eq!((rig.waits(), rig.calls_of(&Action::ShutDown)), (vec![WaitReason::DrainBlocked], 0));
}

#[test]
fn an_empty_node_goes_before_a_busy_one() {
    let mut rig = Rig::ready(&["a"], 3);
    let names = rig.names();
    for busy in [&names[0], &names[2]] {
        rig.cluster.put_pod(BoundPod::plain("a/b".into(), busy.clone()));
    }
    rig.group.target = 2;
    rig.run(30);
    assert_eq!(rig.names(), [names[0].clone(), names[2].clone()]);
}

#[test]
fn nothing_is_lost_while_a_zone_or_the_cluster_is_away() {
    for cluster_is_away in [true, false] {
        let mut rig = Rig::ready(&["a"], 2);
        let names = rig.names();
        rig.set_power(&names[0], None);
        *if cluster_is_away {
            &mut rig.cluster.reach
        } else {
            &mut rig.zones.get_mut(&"a".into()).unwrap().reach
        } = down();
        rig.run(7200);
        assert_eq!((rig.names(), rig.calls), (names, vec![]));
    }
}

#[test]
fn when_many_machines_vanish_at_once_none_is_replaced() {
    let mut rig = Rig::ready(&["a"], 5);
    let names = rig.names();
    names[..3].iter().for_each(|name| rig.set_power(name, None));
    rig.run(3600);
    assert_eq!((rig.names(), rig.waits()), (names, vec![WaitReason::RepairPaused; 3]));
}

fn no_record(_: &crate::model::VmName) -> super::Past {
    super::Past { may_have_joined: true, may_have_data_disks: false }
}

#[test]
fn an_orphan_goes_after_its_grace_unless_it_has_a_node() {
    let rig = Rig::ready(&["a"], 1);
    let machine = Machine::new(Power::Running);
    let unclaimed = vec![(rig.names().remove(0), machine.clone()), ("lost".into(), machine)];
    let grace = rig.catalog.timeouts.orphan_grace;
    let first = super::sweep(&[], unclaimed.clone(), no_record, &rig.cluster, grace, false, rig.now);
    assert!(first.delete.is_empty());
    let later = |cluster| {
        super::sweep(&first.orphans, unclaimed.clone(), no_record, cluster, grace, false, rig.now + grace)
            .delete
    };
    assert_eq!(later(&rig.cluster), ["lost".into()]);
    assert!(later(&ClusterState { reach: down(), ..ClusterState::default() }).is_empty());
}

#[test]
fn an_orphan_keeps_its_nodes_address_where_the_host_gives_none() {
    let mut rig = Rig::ready(&["a"], 1);
    let (name, address) = (rig.names().remove(0), Some([10, 0, 0, 7].into()));
    rig.cluster.nodes.get_mut(&name).unwrap().address = address;
    let unclaimed = vec![(name, Machine::new(Power::Running))];
    let grace = rig.catalog.timeouts.orphan_grace;
    let first = super::sweep(&[], unclaimed.clone(), no_record, &rig.cluster, grace, false, rig.now);
    rig.cluster.nodes.clear();
    let later = super::sweep(&first.orphans, unclaimed, no_record, &rig.cluster, grace, false, rig.now);
    assert_eq!(later.orphans[0].address, address);
}

#[test]
fn outages_pause_a_deadline() {
    for cluster_is_away in [true, false] {
        let mut rig = Rig::ready(&["a"], 1);
        rig.group.definition.repair.after = std::time::Duration::from_secs(25);
        rig.cluster.nodes.values_mut().for_each(|node| node.ready = Verdict::fails("Sick", ""));
        let mut rounds = 0;
        while rounds < 10 && rig.calls_of(&Action::ReadNode) == 0 {
            rig.run(10);
            if cluster_is_away {
                rig.cluster.reach = down();
                rig.cluster.blind.begin(rig.now);
            } else {
                rig.zones.values_mut().for_each(|zone| zone.reach = down());
            }
            rig.run(if rounds == 0 { 3600 } else { 20 });
            rig.cluster.blind.end(rig.now);
            rig.cluster.reach = Reach::Up;
            rig.zones.values_mut().for_each(|zone| zone.reach = Reach::Up);
            rounds += 1;
        }
        assert_eq!(rounds, 3);
    }
}

#[test]
fn a_drain_goes_on_between_outages_whatever_their_rhythm() {
    for period in 4..=12 {
        let mut rig = Rig::ready(&["a"], 1);
        rig.group.target = 0;
        for _ in 0..10 {
            // A call meets each outage before the watches do.
            rig.drain_fault = Some(FailureCode::ClusterUnreachable);
            rig.tick();
            while rig.calls.is_empty() {
                rig.tick();
            }
            rig.cluster.reach = down();
            rig.tick();
            rig.drain_fault = None;
            rig.cluster.reach = Reach::Up;
            rig.run(period - 2);
        }
        assert_eq!(rig.per_zone(), [0], "with an outage every {period} s");
    }
}
