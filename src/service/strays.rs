//! Deleting a machine that has neither a record nor a Node, and that the sweep leaves alone.

use super::{Error, Request, Result, Service};
use crate::model::{EventReason, Orphan, Role, VmName, ZoneName};

impl Service {
    /// The zone's next listing carries it out.
    pub(crate) async fn delete_machine(
        &self,
        request: &Request,
        zone: &ZoneName,
        name: &VmName,
    ) -> Result<Orphan> {
        self.change(request, Role::Admin, async |change| {
            change.catalog.zones.get(zone).ok_or_else(|| Error::ZoneNotFound(zone.clone()))?;
            let mut record = change.tx.zone(zone).await?;
            let machine = record.orphans.iter_mut().chain(&mut record.foreign).find(|it| it.name == *name);
            let machine = machine.ok_or_else(|| Error::VmNotFound(name.to_string()))?;
            if machine.has_node {
                return Err(Error::VmNotOwned(name.to_string()));
            }
            if !request.is_forced() {
                let data = machine.kept_for.as_deref().unwrap_or("nodeherd has no record of what is on it");
                return Err(Error::WrongPhase(format!("deleting machine `{name}` takes force, as {data}")));
            }
            machine.is_forced = true;
            let machine = machine.clone();
            change.tx.save_zone(zone, &record).await?;
            let message = format!("machine {name} is deleted, whatever is on it");
            change.record(change.event(EventReason::Forced, message).on_zone(zone).warning());
            Ok(machine)
        })
        .await
    }
}
