//! How long a group's joins usually take, and so how far along one is.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::model::{Step, StepName, StepState, Steps};

/// The newest join's share in the average.
const WEIGHT: f64 = 0.3;

/// Seconds by step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
#[schema(value_type = BTreeMap<String, f64>)]
pub struct UsualTimes(BTreeMap<StepName, f64>);

impl Step {
    /// So far, if it is running.
    pub fn seconds(&self, now: Timestamp) -> Option<f64> {
        Some(self.finished_at.unwrap_or(now).duration_since(self.started_at?).as_secs_f64().max(0.0))
    }
}

impl UsualTimes {
    /// Time in the queue says nothing of the next VM's, so it is left out.
    pub fn learn(&mut self, steps: &Steps, now: Timestamp) {
        for step in steps.0.iter().filter(|step| step.name != StepName::Requested) {
            let seconds = step.seconds(now).unwrap_or(0.0);
            let usual = self.0.entry(step.name).or_insert(seconds);
            *usual += (seconds - *usual) * WEIGHT;
        }
    }

    pub fn of(&self, step: StepName) -> Option<f64> {
        self.0.get(&step).copied()
    }

    pub fn total(&self) -> Option<f64> {
        (!self.0.is_empty()).then(|| self.0.values().sum())
    }

    /// `None` before the group's first join, and once this one is over.
    pub fn seconds_left(&self, steps: &Steps, now: Timestamp) -> Option<f64> {
        steps.running().and(self.total())?;
        let open =
            steps.0.iter().filter(|step| matches!(step.state, StepState::Running | StepState::Pending));
        Some(
            open.map(|step| (self.of(step.name).unwrap_or(0.0) - step.seconds(now).unwrap_or(0.0)).max(0.0))
                .sum(),
        )
    }

    /// By time where that is known, and else by steps. It never goes back.
    pub fn percent_done(&self, steps: &Steps, now: Timestamp) -> u8 {
        let by_time = self
            .seconds_left(steps, now)
            .zip(self.total().filter(|total| *total > 0.0))
            .map(|(left, total)| 1.0 - left / total);
        let passed = steps
            .0
            .iter()
            .filter(|step| matches!(step.state, StepState::Done | StepState::Unreported))
            .count();
        (by_time.unwrap_or(passed as f64 / steps.0.len() as f64) * 100.0) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_estimate_counts_down_and_waits_for_a_slow_step() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let mut first = Steps::requested(at(0));
        first.reach(StepName::Boot, at(500));
        first.reach(StepName::NodeReady, at(560));
        first.end(StepState::Done, at(580));
        let mut usual = UsualTimes::default();
        let mut second = Steps::requested(at(1000));
        second.reach(StepName::Boot, at(1000));
        assert_eq!(usual.seconds_left(&second, at(1000)), None);
        usual.learn(&first, at(580));
        assert_eq!(
            [1000, 1040, 1300].map(|now| usual.seconds_left(&second, at(now))),
            [Some(80.0), Some(40.0), Some(20.0)]
        );
        assert_eq!(usual.percent_done(&second, at(1040)), 50);
    }
}
