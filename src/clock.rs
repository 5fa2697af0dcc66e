//! The one source of the time of day.

use jiff::Timestamp;

/// In whole microseconds, which is as much as most clients' date parsers take.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
