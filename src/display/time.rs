//! Durations, moments, and how far along a join is.

use jiff::Timestamp;

use crate::{
    model::{Phase, Step, StepState, UsualTimes, Vm},
    system::clock,
};

/// Such as `0.04 s`, `12 s` or `3 h 5 min`.
pub fn seconds(exact: f64) -> String {
    match exact as u64 {
        0 => format!("{exact:.2} s"),
        1..10 => format!("{exact:.1} s"),
        whole @ 10..120 => format!("{whole} s"),
        whole @ 120..3600 => format!("{} min", whole / 60),
        whole @ 3600..172_800 => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        whole => format!("{} days", whole / 86_400),
    }
}

/// Such as `3 min ago` or `in 40 s`.
pub fn relative(time: &Timestamp) -> String {
    let offset = time.duration_since(clock::now());
    let words = match offset.as_secs().abs() {
        0 => return "now".into(),
        few @ 1..10 => format!("{few} s"),
        _ => seconds(offset.abs().as_secs_f64()),
    };
    if offset.is_negative() { format!("{words} ago") } else { format!("in {words}") }
}

pub fn time_left(usual: &UsualTimes, vm: &Vm) -> String {
    let now = clock::now();
    let is_late = |step: &Step| {
        step.state == StepState::Running
            && step.seconds(now) > usual.of(step.name).map(|usual| usual * 2.0 + 5.0)
    };
    match usual.seconds_left(&vm.steps, now).filter(|_| vm.phase() != Phase::Pending) {
        None => String::new(),
        Some(_) if vm.steps.0.iter().any(is_late) => "slower than usual".into(),
        Some(..1.5) => "almost done".into(),
        Some(left @ ..10.0) => format!("about {left:.0} s left"),
        Some(left) => format!("about {} left", seconds(left)),
    }
}

pub fn time_to_ready(seconds_to_ready: Option<f64>, is_resumed: bool) -> Option<String> {
    Some(format!("Ready in {}, {}", seconds(seconds_to_ready?), if is_resumed { "warm" } else { "cold" }))
}

pub fn percent_done(usual: &UsualTimes, vm: &Vm) -> u8 {
    usual.percent_done(&vm.steps, clock::now())
}
