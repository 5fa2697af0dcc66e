//! Tables for people, JSON and YAML for scripts.

use std::{fmt::Display, io, io::Write};

use serde_json::Value;

use crate::{
    display,
    model::{Conditions, RecordedEvent, printable},
    plan::{VmFate, VmImpact},
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
    Yaml,
}

/// A reader that has had enough, such as `head`, is no error.
pub(crate) fn say(text: impl Display) {
    writeln!(io::stdout(), "{}", printable(&text.to_string())).ok();
}

/// As `say`, on standard error.
pub fn remark(text: impl Display) {
    writeln!(io::stderr(), "{}", printable(&text.to_string())).ok();
}

pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) {
    let mut aligned = tabwriter::TabWriter::new(Vec::new()).padding(3);
    for row in [header.map(String::from)].into_iter().chain(rows) {
        writeln!(aligned, "{}", row.map(|cell| printable(&cell.replace(char::is_control, " "))).join("\t"))
            .ok();
    }
    String::from_utf8_lossy(&aligned.into_inner().unwrap_or_default())
        .lines()
        .for_each(|line| say(line.trim_end()));
}

/// As YAML, a list is one document for each item, which `apply` reads back.
pub fn data(format: Format, items: &[Value], is_one: bool) -> anyhow::Result<()> {
    match (format, items) {
        (Format::Json, [item]) if is_one => say(format!("{item:#}")),
        (Format::Json, _) => say(format!("{:#}", serde_json::json!({"items": items}))),
        _ => {
            for item in items {
                write!(std::io::stdout(), "---\n{}", serde_saphyr::to_string(item)?).ok();
            }
        }
    }
    Ok(())
}

pub fn conditions(conditions: &Conditions) {
    let rows = conditions
        .0
        .iter()
        .map(|c| [c.kind.to_string(), c.status.to_string(), c.reason.to_string(), c.message.clone()]);
    table(["CONDITION", "STATUS", "REASON", "MESSAGE"], rows);
}

/// Oldest first, from a list that is newest first.
pub fn events(events: &[RecordedEvent]) {
    let rows = events.iter().rev().map(|RecordedEvent { event, .. }| {
        let subjects = [
            event.vm.as_ref().map(ToString::to_string),
            event.group.as_ref().map(ToString::to_string),
            event.zone.as_ref().map(ToString::to_string),
        ];
        let subject = subjects.into_iter().flatten().next().unwrap_or_default();
        [
            display::relative(&event.time),
            event.severity.to_string(),
            event.reason.clone(),
            subject,
            event.actor.clone(),
            event.message.clone(),
        ]
    });
    table(["WHEN", "TYPE", "REASON", "OF", "BY", "MESSAGE"], rows);
}

/// Lines that say what a change does to VMs, pods and claims. `foreseen` is from its dry run.
pub fn impact(foreseen: &Option<Vec<VmImpact>>) -> String {
    const SHOWN: usize = 20;
    let vms = foreseen.as_deref().unwrap_or_default();
    let lines = |verb: &str, items: &[String]| {
        let more = (items.len() > SHOWN).then(|| format!("{} more", items.len() - SHOWN));
        items.iter().take(SHOWN).chain(&more).map(|item| format!("\n  {verb} {item}")).collect::<String>()
    };
    let losses = display::Losses::of(vms);
    let with_fate = |fate: VmFate| {
        let named = vms.iter().zip(&losses.vms).filter(|(vm, _)| vm.fate == fate);
        named.map(|(_, line)| line.clone()).collect::<Vec<_>>()
    };
    let unknown = "\n  the cluster is unreachable, so its pods and volumes are not known";
    [
        lines("removes", &with_fate(VmFate::Remove)),
        lines("replaces", &with_fate(VmFate::Replace)),
        lines("drains", &with_fate(VmFate::Taint)),
        lines("evicts pod", &losses.pods),
        lines("DESTROYS the data of claim", &losses.claims),
        lines("DESTROYS the data of", &losses.other_data),
        lines("waits on", &losses.holds),
        if losses.is_known { String::new() } else { unknown.into() },
    ]
    .concat()
}
