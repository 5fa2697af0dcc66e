//! For each node of a group: how much of what it holds is requested, and why it stays.

use crate::{
    autoscale::{Load, Report},
    display,
    http::kept_nodes,
    model::{GroupName, VmName},
};

const SHOWN: usize = 25;

#[derive(Default)]
pub struct Loads {
    /// The emptiest first.
    pub nodes: Vec<NodeLoad>,
    pub more: usize,
    pub total: Option<[Bar; 2]>,
}

pub struct NodeLoad {
    pub vm: VmName,
    pub bars: [Bar; 2],
    pub why: String,
}

pub struct Bar {
    pub what: &'static str,
    pub share: f64,
    pub text: String,
}

fn bars<'a>(loads: impl Iterator<Item = &'a Load> + Clone) -> [Bar; 2] {
    let held: crate::model::Totals = loads.clone().map(|load| load.held.totals()).sum();
    let cpus: f64 = loads.clone().map(|load| load.requested_cpus).sum();
    let memory = loads.map(|load| load.requested_memory).fold(Default::default(), std::ops::Add::add);
    let in_words = format!("{} of {}", display::memory(&memory), display::memory(&held.memory));
    [
        Bar {
            what: "CPU",
            share: cpus / held.cpus.max(1) as f64,
            text: format!("{cpus:.1} of {}", held.cpus),
        },
        Bar { what: "Memory", share: memory.0 as f64 / held.memory.0.max(1) as f64, text: in_words },
    ]
}

impl Loads {
    pub fn of(group: &GroupName, report: &Report) -> Self {
        let notes = report.nodes.iter().filter(|note| note.group == *group);
        let mut all: Vec<_> = notes.filter_map(|note| Some((note, report.loads.get(&note.vm)?))).collect();
        all.sort_by(|a, b| a.0.utilization.total_cmp(&b.0.utilization));
        let node = |(note, load): &(&crate::autoscale::NodeNote, &Load)| NodeLoad {
            vm: note.vm.clone(),
            bars: bars([*load].into_iter()),
            why: kept_nodes::view_of(note, report).message,
        };
        Self {
            nodes: all.iter().take(SHOWN).map(node).collect(),
            more: all.len().saturating_sub(SHOWN),
            total: (all.len() > 1).then(|| bars(all.iter().map(|(_, load)| *load))),
        }
    }
}
