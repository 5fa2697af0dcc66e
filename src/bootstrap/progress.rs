//! Reads the marker lines of the join script's log.

use super::{diagnosis::diagnose, redact::redact};
use crate::model::{Failure, GuestReport, StepName, log_tail, tail};

const MAX_LOG_BYTES: usize = 64 * 1024;
const STEP_MARKER: &str = "nodeherd-step: ";
const FAILURE_MARKER: &str = "nodeherd-failed: exit=";
/// The steps that are the guest's to announce.
const GUEST_STEPS: std::ops::RangeInclusive<StepName> = StepName::Packages..=StepName::TlsBootstrap;

pub fn read(raw: &str, secrets: &[&str]) -> GuestReport {
    // Cut after redacting, or the cut could leave half of a secret unrecognised.
    let log = redact(tail(raw, 2 * MAX_LOG_BYTES), secrets);
    let mut report = GuestReport { log: tail(&log, MAX_LOG_BYTES).into(), ..GuestReport::default() };
    let mut step_output: Vec<&str> = Vec::new();
    for line in log.lines() {
        // On a console, a marker can follow a login prompt on the same line.
        let marked = |marker| line.split_once(marker).map(|(_, rest)| rest.trim());
        if let Some(step) =
            marked(STEP_MARKER).and_then(|name| name.parse().ok()).filter(|s| GUEST_STEPS.contains(s))
        {
            report.steps.push(step);
            step_output.clear();
        } else if let Some(exit_code) = marked(FAILURE_MARKER) {
            report.failure = Some(Failure {
                step: report.steps.last().copied(),
                exit_code: exit_code.parse().ok(),
                log_tail: log_tail(&step_output.join("\n")),
                ..diagnose(&step_output)
            });
            break;
        } else {
            step_output.push(line);
        }
    }
    report
}
