//! Which zones answer, and yet bring up no nodes.

use std::{collections::BTreeMap, time::Duration};

use super::Result;
use crate::{
    model::{
        Backoff, Condition, ConditionReason, ConditionStatus, ConditionType, Definition, FailureCode, Group,
        ZoneName,
    },
    store::Tx,
    system::clock,
};

/// Failures expire, so that a zone that is not tried again does not count as failing for ever.
const REMEMBERED: Duration = Duration::from_hours(24);

/// A full zone is not a broken one, and a VM that fails to park or to resume has joined.
fn is_failed_join(backoff: &Backoff) -> bool {
    use FailureCode::{ParkFailed, ResumeFailed};
    !backoff.code.is_lack_of_room() && !matches!(backoff.code, ParkFailed | ResumeFailed)
}

/// For each zone whose latest join has failed, the condition that says so.
pub(super) async fn failing(tx: &mut Tx) -> Result<BTreeMap<ZoneName, Condition>> {
    let mut failures = Vec::new();
    for Group { definition: Definition { name, .. }, mut backoff, pool_backoff, .. } in
        tx.backed_off_groups().await?
    {
        if let Some(pool) = pool_backoff
            && let Some(zone) = tx.zone_of_failure(&name, pool.code).await?
        {
            backoff.entry(zone).or_insert(pool);
        }
        failures.extend(backoff.into_iter().map(|(zone, backoff)| (zone, (name.clone(), backoff))));
    }
    failures.retain(|(_, (_, backoff))| is_failed_join(backoff) && backoff.since > clock::now() - REMEMBERED);
    failures.sort_by_key(|(_, (_, backoff))| backoff.since);
    let latest: BTreeMap<_, _> = failures.into_iter().collect();

    let mut conditions = BTreeMap::new();
    for (zone, (group, Backoff { since, code, message, .. })) in latest {
        if !tx.has_joined_since(&zone, since).await? {
            let condition = Condition {
                kind: <&str>::from(ConditionType::JoinsSucceed).into(),
                status: ConditionStatus::False,
                reason: <&str>::from(ConditionReason::JoinsFailing).into(),
                message: format!("its latest VM, of group {group}, failed with {code}: {message}"),
                last_transition_time: since,
            };
            conditions.insert(zone, condition);
        }
    }
    Ok(conditions)
}
