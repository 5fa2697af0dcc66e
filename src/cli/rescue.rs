//! The commands that hold on to a machine: `keep` and `adopt`.

use std::collections::BTreeMap;

use anyhow::ensure;

use super::{
    change::dry_run_note,
    client::{Client, Method, Refusal},
    output::say,
};
use crate::{
    api::{VmView, ZoneView},
    model::{ConditionStatus, ConditionType, EventReason, RecordedEvent},
};

#[derive(clap::Args)]
pub struct Keep {
    /// The VMs to keep.
    #[arg(required = true, value_name = "VM")]
    names: Vec<String>,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Adopt {
    /// The machines to take back.
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "MACHINE")]
    names: Vec<String>,
    /// Every orphan and foreign machine that has a Node in this cluster.
    #[arg(long)]
    all: bool,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

pub async fn keep(client: &Client, Keep { names, dry_run }: Keep) -> anyhow::Result<()> {
    ask_for_each(client, &names, ("keep", "kept"), dry_run).await
}

pub async fn adopt(client: &Client, Adopt { names, all, dry_run }: Adopt) -> anyhow::Result<()> {
    let names = if all { strays(client).await? } else { names };
    ensure!(!names.is_empty(), "no zone has a machine with a Node and no record");
    let result = ask_for_each(client, &names, ("adopt", "adopted"), dry_run).await;
    warn_of_cordons(client, &names).await?;
    result
}

/// The machines that have a Node and no record. It says which zones and machines it leaves out.
async fn strays(client: &Client) -> anyhow::Result<Vec<String>> {
    let zones: Vec<ZoneView> = client.list("zones", &[], usize::MAX).await?;
    for zone in zones.iter().filter(|zone| {
        zone.conditions.of(ConditionType::Reachable).is_none_or(|it| it.status != ConditionStatus::True)
    }) {
        say(format!("zone {}: skipped, as it has not answered; try again later", zone.name));
    }
    // Zones can share a host.
    let machines = zones.into_iter().flat_map(|zone| zone.orphans.into_iter().chain(zone.foreign));
    let machines: BTreeMap<_, _> =
        machines.map(|machine| (machine.name.to_string(), machine.has_node)).collect();
    let (with_node, without): (Vec<_>, Vec<_>) = machines.into_iter().partition(|(_, has_node)| *has_node);
    without
        .iter()
        .for_each(|(name, _)| say(format!("machine {name}: skipped, as no Node of it has been seen")));
    Ok(with_node.into_iter().map(|(name, _)| name).collect())
}

async fn warn_of_cordons(client: &Client, names: &[String]) -> anyhow::Result<()> {
    let events: Vec<RecordedEvent> = client.list("events", &[("type", "Warning")], names.len() * 2).await?;
    for event in
        events.into_iter().map(|it| it.event).filter(|event| event.reason == EventReason::Adopted.to_string())
    {
        if let Some(vm) = event.vm.filter(|vm| names.contains(&vm.to_string())) {
            say(format!("vm {vm}: {}", event.message));
        }
    }
    Ok(())
}

/// One refusal does not leave the other machines to their fate.
async fn ask_for_each(
    client: &Client,
    names: &[String],
    (action, done): (&str, &str),
    dry_run: bool,
) -> anyhow::Result<()> {
    let mut refusals = Vec::new();
    for name in names {
        let request = client.request(Method::POST, &["vms", name, action]).query(&[("dryRun", dry_run)]);
        match client.send::<VmView>(request).await {
            Ok(vm) => say(format!("vm {name}: {done} in group {}{}", vm.group, dry_run_note(dry_run))),
            Err(error) => refusals.push(format!("{name}: {}", error.downcast::<Refusal>()?)),
        }
    }
    ensure!(refusals.is_empty(), "not {done}:\n{}", refusals.join("\n"));
    Ok(())
}
