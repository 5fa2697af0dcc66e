//! The one source of the time of day.

use jiff::Timestamp;

#[cfg(test)]
thread_local! {
    static VIRTUAL: std::cell::Cell<Option<(Timestamp, tokio::time::Instant)>> = const { std::cell::Cell::new(None) };
}

/// From now on, this thread's time of day moves with tokio's clock, which a test can pause.
#[cfg(test)]
pub(crate) fn set(now: Timestamp) {
    VIRTUAL.set(Some((now, tokio::time::Instant::now())));
}

/// In whole microseconds, which is as much as most clients' date parsers take.
pub fn now() -> Timestamp {
    let now = Timestamp::now();
    #[cfg(test)]
    let now = VIRTUAL.get().map_or(now, |(then, set_at)| then + set_at.elapsed());
    Timestamp::from_microsecond(now.as_microsecond()).unwrap_or(now)
}
