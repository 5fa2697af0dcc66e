use sqlx::{QueryBuilder, types::Json};

use super::{Result, Tx};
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
    let (vm, zone) = (event.vm.as_ref().map(VmName::as_str), event.zone.as_ref().map(ZoneName::as_str));
    match event.severity {
        Severity::Normal => tracing::info!(group, vm, zone, actor, "{reason}: {message}"),
        Severity::Warning => tracing::warn!(group, vm, zone, actor, "{reason}: {message}"),
    }
}

impl Tx {
    pub async fn add_events(&mut self, events: &[Event]) -> Result<()> {
        for event in events {
            let sql = "INSERT INTO events (time, group_name, vm, zone, severity, actor, doc)
                       VALUES (?, ?, ?, ?, ?, ?, ?)";
            sqlx::query(sql)
                .bind(event.time.as_millisecond())
                .bind(event.group.as_ref().map(GroupName::as_str))
                .bind(event.vm.as_ref().map(VmName::as_str))
                .bind(event.zone.as_ref().map(ZoneName::as_str))
                .bind(event.severity.to_string())
                .bind(&event.actor)
                .bind(Json(event))
                .execute(&mut *self.sql)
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

    async fn has_event_with(&mut self, column: &'static str, value: &str) -> Result<bool> {
        let mut query = QueryBuilder::new("SELECT EXISTS (SELECT 1 FROM events WHERE ");
        query.push(column).push(" = ").push_bind(value).push(")");
        Ok(query.build_query_scalar().fetch_one(&mut *self.sql).await?)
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
        let mut query = QueryBuilder::new("SELECT id, doc FROM events WHERE id ");
        query.push(comparison).push_bind(id);
        for (column, wanted) in [
            ("group_name", filter.group.as_ref().map(ToString::to_string)),
            ("vm", filter.vm.as_ref().map(ToString::to_string)),
            ("zone", filter.zone.as_ref().map(ToString::to_string)),
            ("severity", filter.severity.map(|severity| severity.to_string())),
            ("actor", filter.actor.clone()),
        ] {
            let Some(wanted) = wanted else { continue };
            if takes_parts && !self.has_event_with(column, &wanted).await? {
                query.push(" AND instr(lower(").push(column).push("), lower(").push_bind(wanted).push("))");
            } else {
                query.push(" AND ").push(column).push(" = ").push_bind(wanted);
            }
        }
        query.push(" ORDER BY id ").push(order).push(" LIMIT ").push_bind(limit);
        let rows: Vec<(i64, Json<Event>)> = query.build_query_as().fetch_all(&mut *self.sql).await?;
        Ok(rows.into_iter().map(|(id, Json(event))| RecordedEvent { id, event }).collect())
    }
}
