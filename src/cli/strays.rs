//! Says what a machine without a record is, to whoever asks for it as a VM.

use std::fmt;

use super::client::Client;
use crate::{
    api::ZoneView,
    display,
    model::{Orphan, ZoneName},
};

pub struct Stray {
    pub zone: ZoneName,
    pub machine: Orphan,
    is_foreign: bool,
}

/// `None` if no zone has such a machine.
pub async fn find(client: &Client, name: &str) -> anyhow::Result<Option<Stray>> {
    let zones: Vec<ZoneView> = client.list("zones", &[], usize::MAX).await?;
    Ok(zones.iter().find_map(|zone| {
        let among = |machines: &[Orphan], is_foreign| {
            let machine = machines.iter().find(|it| it.name.as_str() == name)?.clone();
            Some(Stray { zone: zone.name.clone(), machine, is_foreign })
        };
        among(&zone.orphans, false).or_else(|| among(&zone.foreign, true))
    }))
}

impl fmt::Display for Stray {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { zone, machine: machine @ Orphan { name, .. }, is_foreign } = self;
        let what = if *is_foreign {
            "a machine of another installation"
        } else {
            "an orphan: it has our mark but no record"
        };
        let address = machine.address.map(|address| format!(" at {address}")).unwrap_or_default();
        writeln!(
            f,
            "{name} is {what}. It was found {} in zone {zone}{address}.",
            display::relative(&machine.since)
        )?;
        let by_force = format!("`nodeherd delete {name} --force` deletes it.");
        match (machine.deadline, &machine.kept_for) {
            (Some(deadline), _) if *is_foreign => write!(
                f,
                "A bake or a trial has launched it. If that leaves it behind, it is deleted {}.",
                display::relative(&deadline)
            ),
            _ if machine.has_node => write!(
                f,
                "It has a Node, so it is left alone. After `nodeherd adopt {name}` it is a VM, which you can keep or delete."
            ),
            _ if machine.is_forced => write!(f, "It is being deleted, as an admin has asked."),
            _ if *is_foreign => write!(f, "It has no Node in this cluster, and is left alone. {by_force}"),
            (_, Some(data)) => write!(f, "It has no Node, and is kept, as {data}. {by_force}"),
            (Some(deadline), _) => {
                write!(f, "It has no Node, and is deleted {}.", display::relative(&deadline))
            }
            (None, None) => write!(f, "It has no Node, and is left alone while the sweep is off. {by_force}"),
        }
    }
}
