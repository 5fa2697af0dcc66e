//! Sizes of memory and disks.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

const UNITS: [(&str, u64); 4] = [("T", 1 << 40), ("G", 1 << 30), ("M", 1 << 20), ("K", 1 << 10)];
/// Far above any machine, and low enough that sums over a fleet cannot overflow.
const LARGEST: f64 = (1u64 << 50) as f64;

/// A size such as `4Gi`. Units are powers of 1024 however they are spelled, as hypervisors read them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, utoipa::ToSchema)]
#[schema(value_type = String, examples("4Gi"))]
pub struct Bytes(pub u64);

impl Bytes {
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib << 20)
    }

    pub const fn from_kib(kib: u64) -> Self {
        Self(kib << 10)
    }

    pub const fn mib(self) -> u64 {
        self.0 >> 20
    }

    pub const fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    pub const fn times(self, count: u64) -> Self {
        Self(self.0.saturating_mul(count))
    }
}

impl std::ops::Add for Bytes {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.to_ascii_uppercase();
        let prefix = unit.strip_suffix('B').unwrap_or(&unit);
        let prefix = prefix.strip_suffix('I').unwrap_or(prefix);
        let Some((_, scale)) = UNITS.iter().find(|(name, _)| *name == prefix) else {
            return Err(format!("`{text}` needs one of the units Ki, Mi, Gi or Ti, as in \"4Gi\""));
        };
        match number.trim_end().parse::<f64>().map(|number| number * *scale as f64) {
            Ok(bytes) if (0.0..=LARGEST).contains(&bytes) => Ok(Self(bytes.round() as u64)),
            _ => Err(format!("`{text}` is not a size from 0 to 1024Ti; write it like \"4Gi\" or \"1.5Gi\"")),
        }
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, scale)| self.0 >= *scale && self.0.is_multiple_of(*scale)) {
            Some((unit, scale)) => write!(f, "{}{unit}i", self.0 / scale),
            None => write!(f, "{}Ki", self.0 as f64 / 1024.0),
        }
    }
}

impl Serialize for Bytes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::model::deserialize_text(deserializer, "a size with a unit, in quotes, such as \"4Gi\"")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_four_gibibytes_agrees() {
        for text in ["4Gi", "4G", "4GB", "4GiB", "4 gb", " 4g ", "4096M", "4096Mi", "4.0Gi"] {
            assert_eq!(text.parse(), Ok(Bytes(4 << 30)), "{text}");
        }
    }

    #[test]
    fn ambiguous_sizes_are_refused() {
        for text in ["4096", "", "Gi", "4,5G", "-1G", "4X", "1e99G", "nanG", "4B"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn printing_loses_nothing() {
        for bytes in [0, 1, 1536 << 20, 4 << 30, (4 << 30) + 1] {
            assert_eq!(Bytes(bytes).to_string().parse(), Ok(Bytes(bytes)));
        }
        assert_eq!(Bytes(1536 << 20).to_string(), "1536Mi");
    }
}
