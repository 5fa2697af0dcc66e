//! Amounts as the scheduler compares them: millicores, and whole units of all else.

use std::collections::BTreeMap;

use super::{Symbol, symbol};
use crate::model::{Allocatable, Bytes};

/// In the order in which the scheduler names what is lacking.
const BASIC: [&str; 4] = ["pods", "cpu", "memory", "ephemeral-storage"];
/// Above any machine, and low enough that the pods of a node cannot overflow a sum.
const LARGEST: f64 = (1u64 << 52) as f64;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub(super) basic: [i64; 4],
    /// Extended resources and huge pages.
    other: Vec<(Symbol, i64)>,
}

/// Rounds up, but not for the last bits of a float: 1.1 cores are 1,100 millicores.
fn whole(name: &str, amount: f64) -> i64 {
    let amount = if name == "cpu" { amount * 1000.0 } else { amount }.min(LARGEST);
    (amount - (amount * 1e-14).min(0.5)).ceil() as i64
}

impl Resources {
    /// From cores, bytes and counts. A name comes at most once.
    pub fn of<'a>(amounts: impl IntoIterator<Item = (&'a str, f64)>) -> Self {
        let mut resources = Self::default();
        for (name, amount) in amounts {
            match BASIC.iter().position(|basic| *basic == name) {
                Some(index) => resources.basic[index] = whole(name, amount),
                None => resources.other.push((symbol(name), whole(name, amount))),
            }
        }
        resources
    }

    pub fn offered(allocatable: &Allocatable, extended: &BTreeMap<String, u64>) -> Self {
        let extended = extended.iter().map(|(name, amount)| (name.as_str(), *amount as f64));
        Self::of(allocatable.entries().map(|(name, amount)| (name as &str, amount)).chain(extended))
    }

    pub(crate) fn cpu_and_memory(millicores: i64, bytes: i64) -> Self {
        Self { basic: [0, millicores, bytes, 0], other: Vec::new() }
    }

    /// How many times `room` it takes, of the resource of which it takes most.
    pub(crate) fn share_of(&self, room: &Self) -> f64 {
        room.beside(self).map(|(_, room, wanted)| wanted as f64 / room.max(1) as f64).fold(0.0, f64::max)
    }

    pub fn to_allocatable(&self) -> Allocatable {
        Allocatable::by_name(|name| {
            let amount = self.basic[BASIC.iter().position(|basic| *basic == name)?] as f64;
            Some(if name == "cpu" { amount / 1000.0 } else { amount })
        })
    }

    pub fn millicores(&self) -> i64 {
        self.basic[1]
    }

    pub fn memory(&self) -> i64 {
        self.basic[2]
    }

    pub fn gpus(&self) -> i64 {
        self.other.iter().filter(|(name, _)| name.ends_with("/gpu")).map(|(_, amount)| amount).sum()
    }

    fn other(&self, name: &Symbol) -> i64 {
        self.other.iter().find(|(known, _)| known == name).map_or(0, |(_, amount)| *amount)
    }

    pub fn add(&mut self, other: &Self, times: i64) {
        for (own, more) in self.basic.iter_mut().zip(other.basic) {
            *own = own.saturating_add(more.saturating_mul(times));
        }
        for (name, more) in &other.other {
            let more = more.saturating_mul(times);
            match self.other.iter_mut().find(|(known, _)| known == name) {
                Some((_, own)) => *own = own.saturating_add(more),
                None => self.other.push((name.clone(), more)),
            }
        }
    }

    /// Raises each amount to that of `other`, where that is larger.
    pub(crate) fn raise_to(&mut self, other: &Self) {
        for (own, least) in self.basic.iter_mut().zip(other.basic) {
            *own = least.max(*own);
        }
        for (name, least) in &other.other {
            match self.other.iter_mut().find(|(known, _)| known == name) {
                Some((_, own)) => *own = (*least).max(*own),
                None => self.other.push((name.clone(), *least)),
            }
        }
    }

    /// The extended resources and huge pages.
    pub(crate) fn extended(&self) -> impl Iterator<Item = (&str, u64)> {
        self.other.iter().map(|(name, amount)| (name.as_str(), (*amount).max(0).unsigned_abs()))
    }

    /// Takes off what `self` has beyond `other`, from `room`.
    pub fn take_excess(&self, other: &Self, room: &mut Self) {
        for index in 0..BASIC.len() {
            room.basic[index] -= (self.basic[index] - other.basic[index]).max(0);
        }
    }

    /// A request of zero passes even where less than nothing is free.
    #[inline]
    pub fn holds(&self, request: &Self) -> bool {
        let is_short = |free: i64, wanted: i64| wanted > 0 && wanted > free;
        !self.basic.iter().zip(request.basic).any(|(free, wanted)| is_short(*free, wanted))
            && !request.other.iter().any(|(name, wanted)| is_short(self.other(name), *wanted))
    }

    /// How many of `request` fit.
    pub fn room_for(&self, request: &Self) -> u32 {
        let counts = self.beside(request).map(|(_, free, wanted)| free.max(0) / wanted);
        counts.min().unwrap_or(i64::MAX).try_into().unwrap_or(u32::MAX)
    }

    /// Each resource that `request` has too much of: its name, what is free and what is wanted.
    pub fn shortfalls<'a>(&'a self, request: &'a Self) -> impl Iterator<Item = (&'a str, String, String)> {
        let short = self.beside(request).filter(|(_, free, wanted)| wanted > free);
        short.map(|(name, free, wanted)| (name, spell(name, free.max(0)), spell(name, wanted)))
    }

    fn beside<'a>(&'a self, request: &'a Self) -> impl Iterator<Item = (&'a str, i64, i64)> {
        let basic = (0..BASIC.len()).map(|index| (BASIC[index], self.basic[index], request.basic[index]));
        let other = request.other.iter().map(|(name, wanted)| (name.as_str(), self.other(name), *wanted));
        basic.chain(other).filter(|(.., wanted)| *wanted > 0)
    }

    /// One figure to compare sizes by, in cores. The rates are those of common price lists.
    pub fn weight(&self) -> f64 {
        const GIB: f64 = (1u64 << 30) as f64;
        let pods = self.basic[0] as f64 / 1000.0;
        pods + self.millicores() as f64 / 1000.0
            + self.memory() as f64 / GIB / 4.0
            + self.gpus() as f64 * 16.0
    }
}

fn spell(name: &str, amount: i64) -> String {
    const MIB: i64 = 1 << 20;
    let is_in_bytes = matches!(name, "memory" | "ephemeral-storage") || name.starts_with("hugepages-");
    match name {
        "cpu" => format!("{amount}m"),
        _ if is_in_bytes && amount >= 10 * MIB => Bytes::from_mib((amount / MIB).unsigned_abs()).to_string(),
        _ => amount.to_string(),
    }
}

impl std::fmt::Display for Resources {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let amounts = self.beside(self).map(|(name, amount, _)| format!("{name}={}", spell(name, amount)));
        f.write_str(&amounts.collect::<Vec<_>>().join(", "))
    }
}
