//! Counts, shares and sizes.

use crate::model::Bytes;

pub fn counted(count: impl ToString, one: &str) -> String {
    let count = count.to_string();
    format!("{count} {one}{}", if count == "1" { "" } else { "s" })
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// To a tenth of a gibibyte, where an exact figure would be hard to read.
pub fn memory(bytes: &Bytes) -> String {
    format!("{} GiB", (bytes.mib() as f64 / 102.4).round() / 10.0)
}
