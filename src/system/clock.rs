//! The one source of the time of day.

use jiff::Timestamp;

#[cfg(test)]
thread_local! {
    pub static VIRTUAL: std::cell::Cell<Option<Timestamp>> = const { std::cell::Cell::new(None) };
}

/// In whole microseconds, which is as much as most clients' date parsers take.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    #[cfg(test)]
    let now = VIRTUAL.get().unwrap_or(now);
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
