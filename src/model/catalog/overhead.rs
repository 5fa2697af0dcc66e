//! What the kernel and the kubelet take of a machine, as a function of its size.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::allocatable::reserved;
use crate::model::{Allocatable, Bytes, Definition, Group, MachineType, Size, fingerprint};

const MOST_MEASUREMENTS: usize = 24;
/// Of a further byte of memory, the kernel takes at least 1.6% for its page tables. A vendor's reserve adds to that.
const LEAST_SHARE: f64 = 0.015;
pub(super) const MOST_SHARE: f64 = 0.06;
/// For a size that no node has had.
const MARGIN: f64 = 1.05;

/// What a group's real nodes had for pods, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Measurements {
    key: String,
    nodes: Vec<Measurement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Measurement {
    size: Size,
    disk: Bytes,
    allocatable: Allocatable,
}

fn key(group: &Definition) -> String {
    fingerprint(&json!([group.machine_type, group.kubelet_args, group.image]))
}

impl Measurements {
    pub(crate) fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub(crate) fn note(&mut self, group: &Definition, machine: &MachineType, allocatable: Allocatable) {
        if self.key != key(group) {
            *self = Self { key: key(group), nodes: Vec::new() };
        }
        let size = machine.size();
        self.nodes.retain(|known| known.size != size);
        self.nodes.push(Measurement { size, disk: machine.disk, allocatable });
        self.nodes.drain(..self.nodes.len().saturating_sub(MOST_MEASUREMENTS));
    }
}

/// Errs on the high side: with too low a figure, a pod does not fit the node that was made for it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Overhead {
    /// In millicores.
    pub cpu: i64,
    /// Sizes, with the bytes that each lost. Without any, memory is estimated.
    memory: Vec<(Size, f64)>,
    reserved_memory: f64,
    nodes: Vec<Measurement>,
}

impl Overhead {
    /// Until a node has been measured, what is known of the group's own machine type counts as one.
    pub fn of(group: &Group, base: &MachineType) -> Self {
        let definition = &group.definition;
        let is_current = !group.measured.is_empty() && group.measured.key == key(definition);
        let nodes = if is_current { group.measured.nodes.clone() } else { Vec::new() };
        let learned =
            group.learned.as_ref().filter(|it| it.key == crate::model::Learned::key(definition, base));
        let known = Measurement {
            size: base.size(),
            disk: base.disk,
            allocatable: learned.map_or(base.allocatable, |learned| learned.allocatable),
        };
        let all = if nodes.is_empty() { std::slice::from_ref(&known) } else { &nodes };
        let lost_cpu = all.iter().filter_map(|it| Some(f64::from(it.size.cpus) - it.allocatable.cpu?));
        let lost_memory =
            |it: &Measurement| Some((it.size, (it.size.memory.0 as f64 - it.allocatable.memory?).max(0.0)));
        let cpu = lost_cpu.reduce(f64::max).unwrap_or(0.1 + reserved(definition, "cpu"));
        Self {
            cpu: (cpu.max(0.0) * 1000.0).round() as i64,
            memory: all.iter().filter_map(lost_memory).collect(),
            reserved_memory: reserved(definition, "memory") + base.huge_pages(),
            nodes,
        }
    }

    pub fn memory(&self, size: Size) -> i64 {
        let at = |size: Size| size.memory.0 as f64;
        if let Some((_, lost)) = self.memory.iter().find(|(known, _)| *known == size) {
            return *lost as i64;
        }
        let worst = |a: &&(Size, f64), b: &&(Size, f64)| a.1.total_cmp(&b.1);
        let lower = self.memory.iter().filter(|(known, _)| known.memory <= size.memory);
        let below = lower.max_by(|a, b| a.0.memory.cmp(&b.0.memory).then(worst(a, b)));
        let upper = self.memory.iter().filter(|(known, _)| known.memory > size.memory);
        let above = upper.min_by(|a, b| a.0.memory.cmp(&b.0.memory).then(worst(b, a)));
        let lost = match (below.copied(), above.copied()) {
            (None, None) => {
                return (super::allocatable::guessed_loss(at(size)) + self.reserved_memory) as i64;
            }
            (Some((low, less)), Some((high, more))) => {
                less + (more - less).max(0.0) * (at(size) - at(low)) / (at(high) - at(low))
            }
            (Some((low, less)), None) => less + (at(size) - at(low)) * MOST_SHARE.min(less / at(low)),
            (None, Some((high, more))) => more - (at(high) - at(size)) * LEAST_SHARE.min(more / at(high)),
        };
        (lost * MARGIN) as i64
    }

    /// As much of [`Self::memory`] as is no guess.
    pub fn certain_memory(&self, size: Size) -> i64 {
        if self.memory.is_empty() {
            self.reserved_memory as i64
        } else {
            (self.memory(size) as f64 / MARGIN) as i64
        }
    }

    /// What a node of this machine would have for pods. A configured figure counts if it is the lower.
    pub fn allocatable(&self, group: &Definition, machine: &MachineType) -> Allocatable {
        let size = machine.size();
        let expected = Allocatable::expected(group, machine, None);
        let lowest = |name: &str, nodes: &mut dyn Iterator<Item = &Measurement>| {
            nodes.filter_map(|it| it.allocatable.get(name)).reduce(f64::min)
        };
        Allocatable::by_name(|name| {
            let figure = match name {
                "cpu" => Some((i64::from(size.cpus) * 1000 - self.cpu).max(0) as f64 / 1000.0),
                "memory" => Some((size.memory.0 as i64 - self.memory(size)).max(0) as f64),
                "pods" => lowest(name, &mut self.nodes.iter()),
                _ => lowest(name, &mut self.nodes.iter().filter(|it| it.disk == machine.disk)),
            };
            figure.into_iter().chain(machine.allocatable.get(name)).reduce(f64::min).or(expected.get(name))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As Linux and a kubelet with its default eviction threshold, whose bounce buffer appears at 4 GiB.
    fn really_lost(size: Size) -> i64 {
        let mib = size.memory.mib() as i64;
        (140 + mib * 17 / 1000 + i64::from(size.cpus) / 4 + if mib >= 4096 { 64 } else { 0 }) << 20
    }

    fn after(sizes: &[Size]) -> Overhead {
        let mut group = Group::new(Definition::default(), Default::default());
        let base = MachineType::default();
        for size in sizes {
            let memory = Some((size.memory.0 as i64 - really_lost(*size)) as f64);
            let allocatable = Allocatable { cpu: Some(size.cpus.into()), memory, ..Allocatable::default() };
            group.measured.note(&group.definition, &base.resized(*size), allocatable);
        }
        Overhead::of(&group, &base)
    }

    #[test]
    fn a_few_nodes_tell_the_overhead_of_every_size() {
        let size = |cpus, gib: u64| Size { cpus, memory: Bytes(gib << 30) };
        let measured = [size(1, 2), size(4, 4), size(16, 64)];
        assert!(measured.iter().all(|size| after(&measured).memory(*size) == really_lost(*size)));
        for asked in [size(1, 1), size(2, 3), size(8, 4), size(8, 16), size(32, 128)] {
            let spare = |known: &[Size]| after(known).memory(asked) - really_lost(asked);
            assert!(spare(&[]) > 0 && spare(&measured[2..]) > 0, "{asked}");
            assert!((0..=asked.memory.0 as i64 / 50).contains(&spare(&measured)), "{asked}");
        }
    }
}
