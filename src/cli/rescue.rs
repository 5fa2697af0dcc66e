//! The commands that hold on to a machine: `keep` and `adopt`.

use anyhow::ensure;

use super::{
    With,
    client::{Client, Method, Refusal},
    dry_run_note,
    output::say,
};
use crate::http::api::views::{VmView, ZoneView};

#[derive(clap::Subcommand)]
#[non_exhaustive]
pub enum Rescue {
    /// Call off the removal of VMs, and uncordon their nodes.
    Keep(With<Keep>),
    /// Take back machines that have a Node and no record.
    Adopt(With<Adopt>),
}

#[derive(clap::Args)]
pub struct Keep {
    #[arg(required = true, value_name = "VM")]
    names: Vec<String>,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Adopt {
    #[arg(required_unless_present = "all", conflicts_with = "all", value_name = "MACHINE")]
    names: Vec<String>,
    /// Every orphan and foreign machine that has a Node in this cluster.
    #[arg(long)]
    all: bool,
    /// Say what would happen, and change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Rescue {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Keep(With { own, connection }) => {
                ask_for_each(&connection.open()?, &own.names, ("keep", "kept"), own.dry_run).await
            }
            Self::Adopt(With { own, connection }) => {
                let client = connection.open()?;
                let names = if own.all { strays(&client).await? } else { own.names };
                ensure!(!names.is_empty(), "no zone has a machine with a Node and no record");
                ask_for_each(&client, &names, ("adopt", "adopted"), own.dry_run).await
            }
        }
    }
}

async fn strays(client: &Client) -> anyhow::Result<Vec<String>> {
    let zones: Vec<ZoneView> = client.list("zones", &[], usize::MAX).await?;
    let machines = zones.into_iter().flat_map(|zone| zone.orphans.into_iter().chain(zone.foreign));
    let names = machines.filter(|machine| machine.has_node).map(|machine| machine.name.to_string());
    // Zones can share a host.
    Ok(names.collect::<std::collections::BTreeSet<_>>().into_iter().collect())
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
