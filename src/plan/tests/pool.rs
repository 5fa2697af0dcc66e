use std::time::Duration;

use super::rig::Rig;
use crate::{
    model::{AddressPool, Bytes, FailureCode, Phase, Vm, WaitReason, count},
    plan::Action,
};

fn with_pool(size: u32) -> Rig {
    let mut rig = Rig::new(&["a"], 0);
    rig.group.definition.warm_pool = size;
    rig.run(60);
    assert_eq!((rig.group.warm, rig.cluster.nodes.len()), (size, 0));
    rig.calls.clear();
    rig
}

#[test]
fn a_scale_up_resumes_what_it_can_and_launches_the_rest_before_the_refill() {
    let mut rig = with_pool(2);
    rig.group.definition.labels.insert("since".into(), "parking".into());
    rig.group.target = 5;
    rig.tick();
    assert_eq!((rig.calls_of(&Action::Resume), count(&rig.vms, Vm::is_in_pool)), (2, 0));
    assert!(
        rig.cluster
            .nodes
            .values()
            .all(|node| node.labels.value_of("since") == Some("parking") && node.taints.is_empty())
    );
    while rig.in_phase(Phase::Pending) > 0 {
        assert_eq!(count(&rig.vms, Vm::is_in_pool), 0);
        rig.tick();
    }
    rig.run(60);
    assert_eq!((rig.group.ready, rig.group.warm, rig.calls_of(&Action::Launch)), (5, 2, 5));
}

#[test]
fn a_warm_vm_that_is_still_joining_goes_straight_to_work() {
    let mut rig = Rig::new(&["a"], 0);
    rig.group.definition.warm_pool = 1;
    rig.joins_hang = true;
    rig.run(9);
    let first = rig.names().remove(0);
    rig.group.target = 1;
    rig.joins_hang = false;
    rig.run(60);
    assert_eq!(
        (rig.vms[0].phase(), &rig.vms[0].name, rig.calls_of(&Action::Resume)),
        (Phase::Ready, &first, 0)
    );
    assert_eq!(rig.cluster.nodes[&first].taints, []);
}

#[test]
fn a_failed_resume_is_followed_by_a_cold_launch_at_once() {
    let mut rig = with_pool(2);
    rig.group.target = 1;
    rig.launch_fault = Some(FailureCode::ProviderFailed);
    rig.tick();
    rig.launch_fault = None;
    rig.run(6);
    assert_eq!((rig.group.ready, rig.group.warm, rig.calls_of(&Action::Resume)), (1, 1, 1));
    assert!(rig.events.iter().any(|event| event.reason == "ResumeFailed"));
}

#[test]
fn an_out_of_date_old_or_expiring_warm_vm_is_replaced() {
    let changes: [fn(&mut Rig); 3] = [
        |rig| rig.cluster.info.as_mut().unwrap().version.minor += 1,
        |rig| rig.now += rig.catalog.timeouts.warm_age,
        |rig| rig.now += Duration::from_hours(9),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut rig = Rig::new(&["a"], 0);
        rig.group.definition.warm_pool = 1;
        rig.certificate_ends = (index == 2).then(|| rig.now + Duration::from_hours(10));
        rig.run(600);
        let old = rig.names();
        rig.certificate_ends = None;
        change(&mut rig);
        rig.run(60);
        assert!(rig.names() != old && (rig.group.warm, rig.per_zone()) == (1, vec![1]), "{index}");
    }
}

#[test]
fn parked_vms_count_as_nodes_and_hold_no_memory() {
    let mut rig = Rig::new(&["a"], 1);
    rig.catalog.policy.max_memory = Some(Bytes::from_mib(2048));
    rig.catalog.policy.max_nodes = Some(4);
    rig.group.definition.warm_pool = 5;
    rig.run(200);
    assert_eq!((rig.group.ready, rig.group.warm), (1, 3));
    assert!(rig.group.conditions.get("WarmPoolFilled").unwrap().message.contains("policy.max_nodes is 4"));
}

#[test]
fn a_warm_vm_that_has_gone_to_work_is_not_said_to_make_room() {
    let mut rig = Rig::new(&["a"], 0);
    let (only, gateway) = ([10, 0, 0, 2].into(), [10, 0, 0, 1].into());
    let pool = AddressPool { range: only..=only, prefix: 24, gateway, dns: Vec::new() };
    rig.catalog.zones.values_mut().for_each(|zone| zone.addresses = Some(pool.clone()));
    rig.group.definition.warm_pool = 1;
    rig.run(60);
    rig.group.target = 2;
    rig.tick();
    assert_eq!(rig.waits(), [WaitReason::Resuming, WaitReason::NoZoneAvailable]);
}

#[test]
fn an_ordered_pool_waits_for_the_first_zone_while_that_is_only_busy() {
    let mut rig = Rig::new(&["a", "b"], 1);
    rig.group.definition.zone_order = crate::model::ZoneOrder::Ordered;
    rig.group.definition.warm_pool = 2;
    rig.run(90);
    assert_eq!((rig.group.warm, rig.per_zone()), (2, vec![3, 0]));
}
