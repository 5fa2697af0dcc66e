use super::{
    Result, Tx,
    sql::{Arg, BATCH, FleetTotals, Statement, args, json},
};
use crate::model::{Event, GroupName, RecordedEvent, Severity, VmName, ZoneName};

#[derive(Clone, Debug, Default)]
pub struct EventFilter {
    pub group: Option<GroupName>,
    pub vm: Option<VmName>,
    pub zone: Option<ZoneName>,
    pub severity: Option<Severity>,
    pub actor: Option<String>,
}

pub(super) fn log(event: &Event) {
    let Event { reason, message, actor, .. } = event;
    let group = event.group.as_ref().map(GroupName::as_str).filter(|_| event.vm.is_none());
    let vm = event.vm.as_ref().map(VmName::as_str);
    let zone = event.zone.as_ref().map(ZoneName::as_str);
    match event.severity {
        Severity::Normal => tracing::info!(group, vm, zone, actor, "{reason}: {message}"),
        Severity::Warning => tracing::warn!(group, vm, zone, actor, "{reason}: {message}"),
    }
}

fn values(event: &Event) -> Result<Vec<Arg>> {
    let group = event.group.as_ref().map(GroupName::as_str);
    let vm = event.vm.as_ref().map(VmName::as_str);
    let zone = event.zone.as_ref().map(ZoneName::as_str);
    Ok(args![event.time, group, vm, zone, event.severity.to_string(), &*event.actor, json(event)?])
}

impl Tx {
    pub async fn add_events(&mut self, events: &[Event]) -> Result<()> {
        for batch in events.chunks(BATCH) {
            let rows = batch.iter().map(values).collect::<Result<_>>()?;
            self.insert(
                FleetTotals::Unchanged,
                "events (time, group_name, vm, zone, severity, actor, doc)",
                rows,
                "",
            )
            .await?;
        }
        self.is_news |= !events.is_empty();
        self.events.extend_from_slice(events);
        Ok(())
    }

    /// Newest first.
    pub async fn events_before(
        &mut self,
        id: i64,
        filter: &EventFilter,
        limit: u32,
    ) -> Result<Vec<RecordedEvent>> {
        self.events("<", "DESC", id, filter, limit, false).await
    }

    /// As [`Self::events_before`], but a name that no event has in full is taken as a part of one.
    pub(crate) async fn search_events(
        &mut self,
        id: i64,
        filter: &EventFilter,
        limit: u32,
    ) -> Result<Vec<RecordedEvent>> {
        self.events("<", "DESC", id, filter, limit, true).await
    }

    /// Oldest first.
    pub async fn events_after(
        &mut self,
        id: i64,
        filter: &EventFilter,
        limit: u32,
    ) -> Result<Vec<RecordedEvent>> {
        self.events(">", "ASC", id, filter, limit, false).await
    }

    async fn events(
        &mut self,
        comparison: &'static str,
        order: &'static str,
        id: i64,
        filter: &EventFilter,
        limit: u32,
        takes_parts: bool,
    ) -> Result<Vec<RecordedEvent>> {
        let mut query = Statement::new("SELECT id, doc FROM events WHERE id ");
        query.add(&format!("{comparison} ?"), id);
        for (column, wanted) in [
            ("group_name", filter.group.as_ref().map(ToString::to_string)),
            ("vm", filter.vm.as_ref().map(ToString::to_string)),
            ("zone", filter.zone.as_ref().map(ToString::to_string)),
            ("severity", filter.severity.map(|severity| severity.to_string())),
            ("actor", filter.actor.clone()),
        ] {
            let Some(wanted) = wanted else { continue };
            if takes_parts && !self.exists(&format!("events WHERE {column} = $1"), args![&*wanted]).await? {
                query.add(&format!(" AND instr(lower({column}), ?) > 0"), wanted.to_ascii_lowercase());
            } else {
                query.add(&format!(" AND {column} = ?"), wanted);
            }
        }
        query.add(&format!(" ORDER BY id {order} LIMIT ?"), limit);
        self.rows(&query.sql, query.args, |row| Ok(RecordedEvent { id: row.integer(0)?, event: row.doc(1)? }))
            .await
    }
}
