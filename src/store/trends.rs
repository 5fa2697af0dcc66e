//! Sums over many VMs and over time, each answered from an index.

use jiff::Timestamp;

use super::{Result, Tx, unwrap_all};
use crate::model::{FailureCode, Group, GroupName, Phase, VmName, ZoneName};

/// How many live VMs are in one phase in one zone.
#[derive(Clone, Debug)]
pub struct Headcount {
    pub zone: ZoneName,
    pub phase: Phase,
    pub vms: u32,
}

/// The VMs of one group that share a [`Vm::trouble`].
#[derive(Clone, Debug)]
pub struct TroubleCount {
    pub trouble: String,
    pub group: GroupName,
    /// Empty in a count over all zones.
    pub zone: ZoneName,
    pub vms: u32,
    pub live: u32,
    pub newest: VmName,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SizeSample {
    pub time: Timestamp,
    pub target: u32,
    pub ready: u32,
}

pub(super) fn read_phase(text: &str) -> Result<Phase> {
    Ok(text.parse().map_err(|error| sqlx::Error::Decode(Box::new(error)))?)
}

impl Tx {
    pub async fn headcounts(&mut self, group: &GroupName) -> Result<Vec<Headcount>> {
        let sql = "SELECT zone, phase, count(*) FROM vms INDEXED BY live_vms_by_place
                   WHERE group_name = ? AND phase != 'Deleted' GROUP BY zone, phase";
        let rows: Vec<(String, String, u32)> =
            sqlx::query_as(sql).bind(group.as_str()).fetch_all(&mut *self.sql).await?;
        rows.into_iter()
            .map(|(zone, phase, vms)| Ok(Headcount { zone: zone.into(), phase: read_phase(&phase)?, vms }))
            .collect()
    }

    /// Of live VMs, and of those deleted after `since`.
    pub async fn trouble_counts(&mut self, since: Timestamp) -> Result<Vec<TroubleCount>> {
        self.count_troubles(since, false).await
    }

    /// As [`Self::trouble_counts`], with a count for each zone.
    pub(crate) async fn trouble_counts_by_zone(&mut self, since: Timestamp) -> Result<Vec<TroubleCount>> {
        self.count_troubles(since, true).await
    }

    async fn count_troubles(&mut self, since: Timestamp, by_zone: bool) -> Result<Vec<TroubleCount>> {
        type Row = (String, String, String, u32, u32, String, i64);
        let sql = "SELECT trouble, group_name, iif(?, zone, '') AS place, count(*), sum(phase != 'Deleted'), name, max(phase_since)
                   FROM vms INDEXED BY troubled_vms WHERE trouble IS NOT NULL AND (phase != 'Deleted' OR phase_since > ?)
                   GROUP BY group_name, trouble, place";
        let query = sqlx::query_as(sql).bind(by_zone).bind(since.as_millisecond());
        let count = |(trouble, group, zone, vms, live, newest, _): Row| TroubleCount {
            trouble,
            group: group.into(),
            zone: zone.into(),
            vms,
            live,
            newest: newest.into(),
        };
        Ok(query.fetch_all(&mut *self.sql).await?.into_iter().map(count).collect())
    }

    /// The groups whose launches, or whose pool's, have been failing.
    pub(crate) async fn backed_off_groups(&mut self) -> Result<Vec<Group>> {
        let sql = "SELECT doc FROM node_groups WHERE doc ->> '$.backoff' != '{}' OR doc ->> '$.pool_backoff' IS NOT NULL";
        Ok(unwrap_all(sqlx::query_scalar(sql).fetch_all(&mut *self.sql).await?))
    }

    /// Where a VM of the group has last failed in this way.
    pub(crate) async fn zone_of_failure(
        &mut self,
        group: &GroupName,
        code: FailureCode,
    ) -> Result<Option<ZoneName>> {
        let sql = "SELECT zone FROM vms INDEXED BY troubled_vms WHERE group_name = ? AND trouble = ?
                   ORDER BY phase_since DESC LIMIT 1";
        let query = sqlx::query_scalar::<_, String>(sql).bind(group.as_str()).bind(code.to_string());
        Ok(query.fetch_optional(&mut *self.sql).await?.map(Into::into))
    }

    /// Whether a VM has finished its join in the zone after `since`, even if it is gone by now.
    pub(crate) async fn has_joined_since(&mut self, zone: &ZoneName, since: Timestamp) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM vms WHERE zone = ?1 AND phase_since >= ?2
                   AND doc ->> '$.steps[#-1].state' = 'Done'
                   AND unixepoch(doc ->> '$.steps[#-1].finishedAt', 'subsec') * 1000 > ?2)";
        let query = sqlx::query_scalar(sql).bind(zone.as_str()).bind(since.as_millisecond());
        Ok(query.fetch_one(&mut *self.sql).await?)
    }

    /// Whether a VM of the group is out of date and not stopped.
    pub(crate) async fn runs_out_of_date(&mut self, group: &GroupName) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM vms INDEXED BY live_vms_by_place WHERE group_name = ?
                   AND phase != 'Deleted' AND phase NOT IN ('Stopping', 'Stopped') AND out_of_date)";
        Ok(sqlx::query_scalar(sql).bind(group.as_str()).fetch_one(&mut *self.sql).await?)
    }

    /// Keeps one sample a second, and only when the size has changed.
    pub(super) async fn sample_size(&mut self, group: &Group, now: Timestamp) -> Result<()> {
        let sql = "REPLACE INTO sizes (group_name, second, target, ready) SELECT ?1, ?2, ?3, ?4
                   WHERE (?3, ?4) IS NOT (SELECT target, ready FROM sizes WHERE group_name = ?1 ORDER BY second DESC LIMIT 1)";
        let query = sqlx::query(sql).bind(group.name().as_str()).bind(now.as_second());
        query.bind(group.target).bind(group.ready).execute(&mut *self.sql).await?;
        Ok(())
    }

    /// The last sample of every `step` seconds, from the one that was current at `since`.
    pub async fn sizes(&mut self, group: &GroupName, since: Timestamp, step: i64) -> Result<Vec<SizeSample>> {
        let sql = "SELECT max(second), target, ready FROM sizes WHERE group_name = ?1
                   AND second >= coalesce((SELECT max(second) FROM sizes WHERE group_name = ?1 AND second <= ?2), 0)
                   GROUP BY second / ?3 ORDER BY 1";
        let query = sqlx::query_as(sql).bind(group.as_str()).bind(since.as_second()).bind(step.max(1));
        let rows: Vec<(i64, u32, u32)> = query.fetch_all(&mut *self.sql).await?;
        let sample = |(second, target, ready)| {
            Some(SizeSample { time: Timestamp::from_second(second).ok()?, target, ready })
        };
        Ok(rows.into_iter().filter_map(sample).collect())
    }
}
