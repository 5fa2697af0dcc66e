//! The geometry of the charts. Templates draw it as SVG.

use jiff::Timestamp;

use crate::{
    model::{Step, StepState, Steps, UsualTimes},
    service::SizeSample,
};

/// Target and Ready nodes over time, in a box of 100 by 100.
pub struct SizeChart {
    pub since: Timestamp,
    pub top: u32,
    pub target: String,
    pub ready: String,
    /// Closes `ready` along the bottom.
    pub floor: String,
}

impl SizeChart {
    pub fn new(samples: &[SizeSample], since: Timestamp, now: Timestamp) -> Self {
        // Even, so that the middle line is a whole number.
        let top = samples
            .iter()
            .map(|sample| sample.target.max(sample.ready))
            .max()
            .unwrap_or(0)
            .max(1)
            .next_multiple_of(2);
        let length = now.duration_since(since).as_secs_f64().max(1.0);
        let x = |sample: &SizeSample| {
            (sample.time.duration_since(since).as_secs_f64() / length * 100.0).clamp(0.0, 100.0)
        };
        let start = samples.first().map_or(0.0, x);
        let line = |value: fn(&SizeSample) -> u32| {
            let y = |sample| 100.0 - f64::from(value(sample)) / f64::from(top) * 100.0;
            let steps: String =
                samples.iter().skip(1).map(|sample| format!("H{:.2}V{:.2}", x(sample), y(sample))).collect();
            format!("M{start:.2} {:.2}{steps}H100", samples.first().map_or(100.0, y))
        };
        Self {
            since,
            top,
            target: line(|sample| sample.target),
            ready: line(|sample| sample.ready),
            floor: format!("V100H{start:.2}Z"),
        }
    }
}

/// One step of a join. Places and widths are in percent.
pub struct Bar {
    pub step: Step,
    pub start: f64,
    pub width: f64,
    pub seconds: Option<f64>,
    pub usual_seconds: Option<f64>,
    pub usual_width: f64,
}

/// Steps still to come are laid out at their usual lengths.
pub fn waterfall(steps: &Steps, usual: &UsualTimes, now: Timestamp) -> Vec<Bar> {
    let is_over = steps.running().is_none();
    let (mut bars, mut elapsed, mut end) = (Vec::new(), 0.0, 0.001f64);
    for step in &steps.0 {
        let (seconds, usual_seconds) = (step.seconds(now), usual.of(step.name));
        let will_not_run = step.state == StepState::Unreported || (is_over && seconds.is_none());
        let (width, usual_width) =
            (seconds.unwrap_or(0.0), usual_seconds.filter(|_| !will_not_run).unwrap_or(0.0));
        bars.push(Bar { step: step.clone(), start: elapsed, width, seconds, usual_seconds, usual_width });
        end = end.max(elapsed + width.max(usual_width));
        elapsed += if step.finished_at.is_some() { width } else { width.max(usual_width) };
    }
    // Even the shortest step shows, and stays inside.
    let percent = |seconds: f64| (seconds / end * 9950.0).round() / 100.0;
    let scale = |bar: Bar| Bar {
        start: percent(bar.start),
        width: percent(bar.width).max(0.5),
        usual_width: percent(bar.usual_width),
        ..bar
    };
    bars.into_iter().map(scale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_holds_until_the_next_sample() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let samples = [(0, 1, 1), (150, 4, 1), (175, 4, 4)].map(|(time, target, ready)| SizeSample {
            time: at(time),
            target,
            ready,
        });
        let chart = SizeChart::new(&samples, at(100), at(200));
        assert_eq!((chart.top, chart.ready.as_str()), (4, "M0.00 75.00H50.00V75.00H75.00V0.00H100"));
    }
}
