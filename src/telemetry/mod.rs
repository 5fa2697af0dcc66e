//! What operators watch: the log and the metrics.

pub mod log;
pub mod metrics;
