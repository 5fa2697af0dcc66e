//! How a VM's states must agree. The simulation and the planner's tests check it after every pass.

use crate::model::{Phase::*, RemovalStage, SpareStage, Starter, Vm};

impl Vm {
    pub(crate) fn check_states(&self) {
        let Self { name, phase, removal, stop, reclaim, spare, starter, .. } = self;
        let pool_stage = self.spare_stage().filter(|_| self.is_spare());
        let is_parking =
            pool_stage.is_some_and(|stage| (SpareStage::Drain..SpareStage::Parked).contains(&stage));
        let is_done = removal.as_ref().is_some_and(|removal| removal.stage == RemovalStage::Done);
        let at_work = [removal.is_some(), stop.is_some(), reclaim.is_some(), self.is_spare()];
        let rules = [
            (
                at_work.iter().filter(|is| **is).count() <= 1,
                "a removal, a stop, a scale-down and the pool exclude each other",
            ),
            (
                matches!(phase, Draining | Deleting | Deleted | Failed)
                    == (removal.is_some() || reclaim.is_some()),
                "a VM is leaving exactly while it has a removal or a scale-down",
            ),
            (reclaim.is_none() || *phase == Draining, "a scale-down goes no further than the drain"),
            (
                (*phase == Stopping) == (stop.is_some() || is_parking),
                "a VM is Stopping exactly while it is stopped or parked",
            ),
            (
                (*phase == Warm) == (pool_stage == Some(SpareStage::Parked)),
                "a VM is Warm exactly while it is parked",
            ),
            (pool_stage != Some(SpareStage::Warm) || self.is_on_its_way(), "a VM of the pool never serves"),
            (*starter == Starter::Done || !self.is_on_its_way(), "only a VM that has served is started"),
            (*phase != Failed || self.failure.is_some(), "a Failed VM says why"),
            (
                *phase != Deleted || (is_done && !self.holds_machine),
                "a Deleted VM has nothing left to remove",
            ),
            (*phase != Pending || !self.holds_machine, "a Pending VM has no machine"),
        ];
        for (holds, rule) in rules {
            assert!(
                holds,
                "{rule}, but {name} is {phase} with {removal:?}, {stop:?}, {reclaim:?}, {spare:?}, {starter:?}"
            );
        }
    }
}

#[test]
#[should_panic(expected = "a VM is Stopping exactly")]
fn a_phase_without_its_stage_is_caught() {
    Vm { phase: Stopping, ..Vm::requested("a".into(), &Default::default(), jiff::Timestamp::UNIX_EPOCH) }
        .check_states();
}

/// The fields are public, as they were when released, so the compiler cannot see to this.
#[test]
fn only_the_transitions_change_a_state() {
    let state = r"\.(phase|removal|stop|reclaim|spare|starter)";
    let write = format!(
        r"(vm|vms\[\w+\]){state}( = |\.(take|insert|get_or_insert|replace)\b)|\b(removal|stop|reclaim|spare)\.stage = |\.set_phase\("
    );
    let (write, mut unread) = (regex::Regex::new(&write).unwrap(), vec![std::path::PathBuf::from("src")]);
    let mut writers = Vec::new();
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if write.is_match(&std::fs::read_to_string(&path).unwrap()) {
            writers.push(path.display().to_string());
        }
    }
    writers.sort();
    assert_eq!(writers, ["src/model/vm/transitions.rs", "src/model/vm/warm.rs"]);
}
