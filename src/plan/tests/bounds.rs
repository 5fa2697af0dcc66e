//! Whatever users and faults do, a group keeps its bounds, and it converges once they stop.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use super::{down, rig::Rig};
use crate::{
    model::{
        Definition, FailureCode, Node, Phase, Portion, Power, Reach, Starter, Urgency, Vm, ZoneMode, count,
    },
    plan::Action,
};

const MAX_SIZE: u32 = 8;

#[derive(Clone, Debug)]
enum Happening {
    Resize(u32),
    Pool(u32),
    Edit(u8),
    Pause(bool),
    ZoneMode(ZoneMode),
    Stop(usize),
    Start(usize),
    Replace(usize),
    PowerCut(usize),
    Vanish(usize),
    NodeDeleted(usize),
    LaunchesFail(bool),
    JoinsHang(bool),
    DrainsBlocked(bool),
    ZoneDown(bool),
    ClusterDown(bool),
}

fn happening() -> impl Strategy<Value = Happening> {
    use Happening::*;
    let (vm, sometimes) = (0..64usize, || proptest::bool::weighted(0.4));
    prop_oneof![
        4 => (0..=MAX_SIZE).prop_map(Resize),
        2 => (0..4u32).prop_map(Pool),
        5 => (0..3u8).prop_map(Edit),
        1 => sometimes().prop_map(Pause),
        1 => prop_oneof![Just(crate::model::ZoneMode::Open), Just(crate::model::ZoneMode::Draining)].prop_map(ZoneMode),
        6 => (vm, 0..6usize).prop_map(|(vm, kind)| [Stop, Start, Replace, PowerCut, Vanish, NodeDeleted][kind](vm)),
        5 => (sometimes(), 0..5usize).prop_map(|(on, kind)| [LaunchesFail, JoinsHang, DrainsBlocked, ZoneDown, ClusterDown][kind](on)),
    ]
}

fn portion() -> impl Strategy<Value = Portion> {
    prop_oneof![(0..3u32).prop_map(Portion::Count), (0..=60u32).prop_map(Portion::Percent)]
}

fn apply(rig: &mut Rig, happening: &Happening) {
    use Happening::*;
    let now = rig.now;
    let pick = |rig: &Rig, number: usize, phases: &[Phase]| {
        let fitting: Vec<_> =
            (0..rig.vms.len()).filter(|index| phases.contains(&rig.vms[*index].phase())).collect();
        fitting.get(number % fitting.len().max(1)).copied()
    };
    let serving = |rig: &Rig, number| pick(rig, number, &[Phase::Ready, Phase::NotReady]);
    let with_machine = |rig: &Rig, number| {
        let name = rig.vms[pick(
            rig,
            number,
            &[Phase::Booting, Phase::Ready, Phase::Stopped, Phase::Draining, Phase::Stopping, Phase::Warm],
        )?]
        .name
        .clone();
        rig.zones.values().any(|zone| zone.inventory.machines.contains_key(&name)).then_some(name)
    };
    let reach = |is_down| if is_down { down() } else { Reach::Up };
    match *happening {
        Resize(target) => rig.group.target = target,
        Pool(size) => rig.group.definition.warm_pool = size,
        Edit(image) => {
            rig.group.definition.image = Some(image.to_string());
            rig.group.backoff.clear();
        }
        Pause(paused) => rig.group.paused = paused,
        ZoneMode(mode) => _ = rig.modes.insert("a".into(), mode),
        Stop(number) => {
            serving(rig, number).into_iter().for_each(|index| rig.vms[index].begin_stop(Urgency::Usual, now))
        }
        Start(number) => pick(rig, number, &[Phase::Stopped])
            .into_iter()
            .for_each(|index| rig.vms[index].start(Starter::Caller, now)),
        Replace(number) => serving(rig, number)
            .into_iter()
            .for_each(|index| rig.vms[index].replace_by_name(Urgency::Usual, rig.now)),
        PowerCut(number) => {
            with_machine(rig, number).iter().for_each(|name| rig.set_power(name, Some(Power::Off)))
        }
        Vanish(number) => with_machine(rig, number).iter().for_each(|name| rig.set_power(name, None)),
        NodeDeleted(number) => {
            with_machine(rig, number).iter().for_each(|name| _ = rig.cluster.nodes.remove(name))
        }
        LaunchesFail(fail) => rig.launch_fault = fail.then_some(FailureCode::ProviderFailed),
        JoinsHang(hang) => rig.joins_hang = hang,
        DrainsBlocked(blocked) => rig.drains_blocked = blocked,
        ZoneDown(is_down) => rig.zones.get_mut(&"b".into()).unwrap().reach = reach(is_down),
        ClusterDown(is_down) => rig.cluster.reach = reach(is_down),
    }
}

/// The limits are worked out afresh here, from the definition alone.
fn checked_tick(rig: &mut Rig) {
    let (before, calls_before) = (rig.vms.clone(), rig.calls.len());
    let is_working = |node: &&Node| node.ready.is_true() && !node.cordoned && node.taints.is_empty();
    let working: Vec<_> =
        rig.cluster.nodes.values().filter(is_working).map(|node| node.name.clone()).collect();
    rig.tick();
    let Definition { max_surge, max_unavailable, .. } = rig.group.definition;
    let target = rig.group.target;
    let surge = max_surge.rounded_up(target);
    let unavailable = max_unavailable.rounded_down(target).max(u32::from(surge == 0));
    let is_held = |vm: &Vm| vm.holds_machine && !vm.is_of_pool();
    let was = |vm: &Vm| before.iter().find(|old| old.name == vm.name);

    for vm in rig.vms.iter().filter(|vm| vm.is_cut_off() && !was(vm).is_some_and(Vm::is_cut_off)) {
        let is_dead = !rig.zones[&vm.zone].reach.is_up() && !working.contains(&vm.name);
        assert!(is_dead, "other zones make up for a node that is not lost");
    }
    let held = count(&rig.vms, |vm| is_held(vm) && !vm.is_cut_off());
    assert!(
        held <= MAX_SIZE + max_surge.rounded_up(MAX_SIZE),
        "more machines than maxSize and maxSurge allow"
    );
    let launched = rig.vms.iter().any(|vm| is_held(vm) && !was(vm).is_some_and(is_held));
    if launched {
        assert!(!rig.group.paused, "a launch in a paused group");
        assert!(
            count(&rig.vms, |vm| vm.fills_place() && vm.holds_machine) <= target + surge,
            "a launch beyond the surge"
        );
        let lingering =
            count(&rig.vms, |vm| is_held(vm) && vm.slot() == crate::model::Slot::GivenUp && vm.is_held());
        assert!(
            !rig.vms.iter().any(Vm::is_in_rollout) || held <= target + surge + lingering,
            "a roll beyond its surge"
        );
    }
    let was_serving =
        |vm: &Vm| was(vm).is_some_and(|old| old.phase() == Phase::Ready) && working.contains(&vm.name);
    if rig.vms.iter().any(|vm| was_serving(vm) && !vm.is_active()) {
        let spoken_for = count(&rig.vms, |vm| vm.is_active() && vm.is_stopped()) + unavailable;
        assert!(
            rig.in_phase(Phase::Ready) + spoken_for >= target,
            "more nodes taken away than maxUnavailable allows"
        );
    }
    for (name, action) in &rig.calls[calls_before..] {
        let ends_machine = matches!(action, Action::ShutDown | Action::PowerOff | Action::DeleteMachine);
        assert!(!(ends_machine && working.contains(name)), "{action} on a node that was not drained");
    }
    for name in rig.zones.values().flat_map(|zone| zone.inventory.machines.keys()) {
        assert!(rig.vms.iter().any(|vm| vm.name == *name && vm.holds_machine), "machine {name} has leaked");
    }
}

fn has_converged(rig: &Rig) -> bool {
    let is_fine = |vm: &Vm| {
        matches!(vm.phase(), Phase::Ready | Phase::Warm) && vm.drift.is_none() && vm.departure().is_none()
    };
    let target = rig.group.target as usize;
    let all = target + rig.group.definition.warm_pool as usize;
    rig.vms.iter().all(is_fine)
        && [rig.vms.len(), rig.per_zone().iter().sum(), rig.cluster.nodes.len()] == [all, all, target]
        && rig.cluster.nodes.values().all(|node| !node.cordoned)
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn bounds_always_hold_and_the_group_converges(
        size in 0..=MAX_SIZE,
        (surge, unavailable) in (portion(), portion()),
        story in prop::collection::vec((happening(), 0..12u32), 1..25),
    ) {
        let mut rig = Rig::ready(&["a", "b"], size);
        let definition = &mut rig.group.definition;
        definition.max_size = MAX_SIZE;
        definition.max_surge = surge;
        definition.max_unavailable = unavailable;
        rig.step = std::time::Duration::from_secs(20);
        for (happening, ticks) in &story {
            apply(&mut rig, happening);
            (0..*ticks).for_each(|_| checked_tick(&mut rig));
        }

        use Happening::*;
        for calm in [Pause(false), LaunchesFail(false), JoinsHang(false), DrainsBlocked(false), ZoneDown(false), ClusterDown(false)] {
            apply(&mut rig, &calm);
        }
        rig.catalog.policy.max_unhealthy_percent = 100;
        let converged = (0..600).any(|_| {
            apply(&mut rig, &Start(0));
            checked_tick(&mut rig);
            has_converged(&rig)
        });
        let state: Vec<_> = rig.vms.iter().map(|vm| (vm.phase(), vm.departure(), vm.wait.as_ref().map(|wait| &wait.message))).collect();
        prop_assert!(converged, "{state:#?}");
    }
}
