//! Durations as people type them.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};

const EXAMPLES: &str = r#"such as "90s", "10m" or "7d""#;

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
