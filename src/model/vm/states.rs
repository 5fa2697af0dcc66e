//! How a VM's states must agree. The simulation and the planner's tests check it after every pass.

use crate::model::{Cause, Kind, Phase::*, Stage, Starter, Vm, WarmStage};

impl Vm {
    pub(crate) fn check_states(&self) {
        let Self { name, phase, departure, warm, starter, .. } = self;
        let pool_stage = self.warm_stage().filter(|_| self.is_in_pool());
        let is_parking =
            pool_stage.is_some_and(|stage| (WarmStage::Drain..WarmStage::Parked).contains(&stage));
        let is_stopping = self.cause() == Some(Cause::Stopped) || self.is_stopping_for_repair();
        let is_drained_in_place = self.is_scaling_down() || self.cause() == Some(Cause::Tainted);
        let rules = [
            (
                !self.is_in_pool() || departure.is_none(),
                "a VM of the pool has no departure until it leaves it",
            ),
            (
                matches!(phase, Draining | Deleting | Deleted | Failed)
                    == (self.is_leaving() || is_drained_in_place),
                "a VM is out of service exactly while it is leaving, or is drained for a scale-down or a taint",
            ),
            (
                !self.is_leaving() || self.stage() >= Some(Stage::Drain),
                "a VM that is leaving is at its drain or past it",
            ),
            (
                !is_drained_in_place || *phase == Draining,
                "a scale-down or a taint goes no further than the drain",
            ),
            (
                self.stage_as(Kind::Replacement) <= Some(Stage::Cordoned)
                    && self.stage_as(Kind::Surplus) <= Some(Stage::Queued),
                "a VM that is replaced or surplus leaves its group before its drain",
            ),
            (
                (*phase == Stopping) == (is_stopping || is_parking),
                "a VM is Stopping exactly while it is stopped or parked",
            ),
            (
                (*phase == Warm) == (pool_stage == Some(WarmStage::Parked)),
                "a VM is Warm exactly while it is parked",
            ),
            (pool_stage != Some(WarmStage::Warm) || self.is_on_its_way(), "a VM of the pool never serves"),
            (*starter == Starter::Done || !self.is_on_its_way(), "only a VM that has served is started"),
            (*phase != Failed || self.failure.is_some(), "a Failed VM says why"),
            (
                *phase != Deleted || (self.stage() == Some(Stage::Done) && !self.holds_machine),
                "a Deleted VM has nothing left to remove",
            ),
            (*phase != Pending || !self.holds_machine, "a Pending VM has no machine"),
        ];
        for (holds, rule) in rules {
            assert!(holds, "{rule}, but {name} is {phase} with {departure:?}, {warm:?}, {starter:?}");
        }
    }
}

#[test]
#[should_panic(expected = "a VM is Stopping exactly")]
fn a_phase_without_its_stage_is_caught() {
    Vm { phase: Stopping, ..Vm::requested("a".into(), &Default::default(), jiff::Timestamp::UNIX_EPOCH) }
        .check_states();
}
