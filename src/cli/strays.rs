//! Says what a machine without a record is, to whoever asks for it as a VM.

use super::client::Client;
use crate::{api::ZoneView, display, model::Orphan};

/// `None` if no zone has such a machine.
pub async fn describe(client: &Client, name: &str) -> anyhow::Result<Option<String>> {
    let zones: Vec<ZoneView> = client.list("zones", &[], usize::MAX).await?;
    Ok(zones.iter().find_map(|zone| {
        let among = |machines: &[Orphan]| machines.iter().find(|it| it.name.as_str() == name).cloned();
        let (machine, is_foreign) = among(&zone.orphans).map(|it| (it, false)).or(among(&zone.foreign).map(|it| (it, true)))?;
        let what = if is_foreign { "a machine of another installation" } else { "an orphan: it has our mark but no record" };
        let fate = match machine.deadline {
            Some(deadline) if is_foreign => format!("A bake or a trial has launched it. If that leaves it behind, it is deleted {}.", display::relative(&deadline)),
            _ if machine.has_node => format!("It has a Node, so it is left alone. After `nodeherd adopt {name}` it is a VM, which you can keep or delete."),
            Some(deadline) => format!("It has no Node, and is deleted {}.", display::relative(&deadline)),
            None if is_foreign => "It has no Node in this cluster, and is left alone.".into(),
            None => "It has no Node, and is left alone while the sweep is off or it holds a local volume.".into(),
        };
        let address = machine.address.map(|address| format!(" at {address}")).unwrap_or_default();
        Some(format!("{name} is {what}. It was found {} in zone {}{address}.\n{fate}", display::relative(&machine.since), zone.name))
    }))
}
