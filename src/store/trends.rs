//! Sums over many VMs and over time, each answered from an index.

use jiff::Timestamp;

use super::{Result, Tx};
use crate::model::*;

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
        let sql = "SELECT trouble, group_name, count(*), sum(phase != 'Deleted'), name, max(phase_since)
                   FROM vms INDEXED BY troubled_vms WHERE trouble IS NOT NULL AND (phase != 'Deleted' OR phase_since > ?)
                   GROUP BY group_name, trouble";
        let rows: Vec<(String, String, u32, u32, String, i64)> =
            sqlx::query_as(sql).bind(since.as_millisecond()).fetch_all(&mut *self.sql).await?;
        let count = |(trouble, group, vms, live, newest, _): (String, String, u32, u32, String, i64)| {
            TroubleCount { trouble, group: group.into(), vms, live, newest: newest.into() }
        };
        Ok(rows.into_iter().map(count).collect())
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
