//! The CPUs and memory of one VM.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::model::{Bytes, MachineType, Totals};

/// Memory that follows the pods is a multiple of this.
pub(crate) const MEMORY_STEP: Bytes = Bytes::from_mib(256);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Size {
    pub(crate) cpus: u32,
    pub(crate) memory: Bytes,
}

impl Size {
    pub(crate) const UNLIMITED: Self = Self { cpus: u32::MAX, memory: Bytes(u64::MAX) };

    pub(crate) fn holds(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory >= other.memory
    }

    pub(crate) fn at_least(self, other: Self) -> Self {
        Self { cpus: self.cpus.max(other.cpus), memory: self.memory.max(other.memory) }
    }

    pub(crate) fn at_most(self, other: Self) -> Self {
        Self { cpus: self.cpus.min(other.cpus), memory: self.memory.min(other.memory) }
    }

    /// One figure to compare sizes by, in which 4 GiB count as one CPU.
    pub(crate) fn weight(self) -> f64 {
        f64::from(self.cpus) + self.memory.0 as f64 / (4u64 << 30) as f64
    }

    pub(crate) fn totals(self) -> Totals {
        Totals { nodes: 1, cpus: self.cpus.into(), memory: self.memory }
    }

    /// As in `6cpu-14Gi`, which [`FromStr`] reads.
    pub(crate) fn label(self) -> String {
        format!("{}cpu-{}", self.cpus, self.memory)
    }
}

impl FromStr for Size {
    type Err = ();

    fn from_str(label: &str) -> Result<Self, ()> {
        let (cpus, memory) = label.split_once("cpu-").ok_or(())?;
        Ok(Self { cpus: cpus.parse().map_err(drop)?, memory: memory.parse().map_err(drop)? })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.totals().fmt(f)
    }
}

/// Without the number of nodes.
impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPU{} and {}", self.cpus, if self.cpus == 1 { "" } else { "s" }, self.memory)
    }
}

impl MachineType {
    pub(crate) fn size(&self) -> Size {
        Size { cpus: self.cpus, memory: self.memory }
    }

    /// The same machine at another size, with its price in proportion.
    pub(crate) fn resized(&self, size: Size) -> Self {
        let mut machine = Self { cpus: size.cpus, memory: size.memory, ..self.clone() };
        if size != self.size() {
            machine.price_per_hour =
                self.price_per_hour.map(|price| price * size.weight() / self.size().weight());
            machine.allocatable.cpu = None;
            machine.allocatable.memory = None;
        }
        machine
    }
}
