//! Durations as people type them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

const EXAMPLES: &str = r#"such as "90s", "10m" or "7d""#;

/// Keeps every sum of durations far inside the calendar.
const LONGEST_SETTING: Duration = Duration::from_hours(10 * 366 * 24);

/// Checks a duration of the configuration file.
pub(crate) fn check_duration(duration: Duration, shortest: Duration) -> Result<(), String> {
    if (shortest..=LONGEST_SETTING).contains(&duration) {
        return Ok(());
    }
    Err(format!("must be from {} to 10 years", humantime::format_duration(shortest)))
}

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text.contains('M') {
        return Err("a capital M could mean minutes or months; write `m` for minutes".into());
    }
    humantime::parse_duration(text.trim()).map_err(|_| format!("must be a duration with a unit, {EXAMPLES}"))
}

/// For a `Duration` or an `Option` of one.
pub fn deserialize_duration<'de, D: Deserializer<'de>, T: From<Duration>>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = String::deserialize(deserializer)
        .map_err(|_| D::Error::custom(format!("must be a duration in quotes, {EXAMPLES}")))?;
    parse_duration(&text).map(T::from).map_err(D::Error::custom)
}

/// Stores whole days as `45d`, which humantime would turn into a month and some days, hours and minutes.
pub(crate) mod in_days {
    use std::time::Duration;

    pub use humantime_serde::deserialize;

    const DAY: Duration = Duration::from_hours(24);

    pub fn spell(duration: Duration) -> String {
        let days = (duration.as_secs() / DAY.as_secs()) as u32;
        match (days, humantime::format_duration(duration - DAY * days)) {
            (0, rest) => rest.to_string(),
            (days, rest) if rest.get_ref().is_zero() => format!("{days}d"),
            (days, rest) => format!("{days}d {rest}"),
        }
    }

    pub fn serialize<S: serde::Serializer>(
        duration: &(impl Copy + Into<Option<Duration>>),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serde::Serialize::serialize(&(*duration).into().map(spell), serializer)
    }
}
