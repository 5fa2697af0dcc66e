//! Scaling by webhook. Its senders repeat themselves and cannot read a refusal, so it clamps, waits and remembers.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Error, IdempotencyKey, Request, Result, Service, change::Change};
use crate::model::{
    Alert, Caller, Deferred, Delivery, EventReason, Group, GroupName, HookOutcome, HookResult, Role, Scale,
    ScaledBy, Totals, clip, fingerprint,
};

/// Of each delivery, those that did something come first.
const RESULTS_KEPT: usize = 20;
const MAX_ALERTS: usize = 10_000;
/// After this long, a delivery lets other changes have their turn.
const TURN: Duration = Duration::from_millis(20);

/// A sender's text is stored and shown, so only so much of it is kept.
fn result(
    alert: Option<String>,
    group: Option<&str>,
    (outcome, message): (HookOutcome, String),
) -> HookResult {
    HookResult {
        alert,
        group: group.map(|name| clip(name, 100).into()),
        outcome,
        message: clip(&message, 500),
    }
}

fn title(alert: &Alert) -> String {
    format!("{} {}", clip(alert.name(), 100), alert.status)
}

impl Service {
    /// Each alert stands alone: one that is unreadable or refused is only reported.
    pub async fn take_alerts(&self, caller: Caller, alerts: Vec<Value>) -> Result<Delivery> {
        if alerts.len() > MAX_ALERTS {
            let rule =
                format!("has {} entries, and the limit is {MAX_ALERTS}; set `max_alerts`", alerts.len());
            return Err(self.note_refusal(caller, Error::invalid("alerts", rule)).await);
        }
        let (request, mut alerts, mut results) = (Request::by(caller), alerts.into_iter(), Vec::new());
        loop {
            let turn = self.change(&request, Role::Scaler, async |change| {
                let started = Instant::now();
                for alert in alerts.by_ref() {
                    results.push(change.read_alert(alert).await?);
                    if started.elapsed() > TURN {
                        return Ok(None);
                    }
                }
                change.deliver(std::mem::take(&mut results)).await.map(Some)
            });
            if let Some(delivery) = turn.await? {
                return Ok(delivery);
            }
        }
    }

    /// Records a delivery that could not be read, since its sender tells nobody. Gives the error back.
    pub(crate) async fn note_refusal(&self, caller: Caller, error: Error) -> Error {
        let refusal = result(None, None, (HookOutcome::Ignored, format!("it was refused: {error}")));
        tracing::warn!(actor = caller.actor(), error = clip(&error.to_string(), 500), "refused a webhook");
        let noted = self
            .change(&Request::by(caller), Role::Scaler, async |change| change.deliver(vec![refusal]).await)
            .await;
        noted.inspect_err(|error| tracing::error!(%error, "cannot record a delivery")).ok();
        error
    }

    /// A refusal is recorded as a delivery too, and then returned.
    pub async fn take_scale(
        &self,
        caller: Caller,
        group: GroupName,
        scale: Scale,
        id: Option<IdempotencyKey>,
    ) -> Result<Delivery> {
        let mut refusal = None;
        let delivery = self
            .change(&Request::by(caller), Role::Scaler, async |change| {
                let id =
                    id.map(|id| (format!("{}/{}", change.request.caller.actor(), id.key), id.request_hash));
                let earlier: Option<String> = match &id {
                    Some((key, _)) => change.tx.hook_memory(key, change.now).await?,
                    None => None,
                };
                let scaled = match (&id, earlier) {
                    (Some((_, hash)), Some(earlier)) if *hash == earlier => {
                        Ok((HookOutcome::Duplicate, "this id has already been delivered".into()))
                    }
                    (_, Some(_)) => Err(Error::invalid(
                        "webhook-id or Idempotency-Key",
                        "was already used for a different request",
                    )),
                    _ => change.scale_by_hook(&group, scale, "a webhook").await,
                };
                if let Some((key, hash)) = id.filter(|_| scaled.is_ok()) {
                    change.tx.save_hook_memory(&key, &hash, change.now).await?;
                }
                let done = match scaled {
                    Ok(done) => done,
                    Err(error @ (Error::Internal(_) | Error::DatabaseUnavailable(_))) => return Err(error),
                    Err(error) => (HookOutcome::Ignored, refusal.insert(error).to_string()),
                };
                change.deliver(vec![result(None, Some(group.as_str()), done)]).await
            })
            .await?;
        refusal.map_or(Ok(delivery), Err)
    }
}

impl Change<'_> {
    async fn deliver(&mut self, results: Vec<HookResult>) -> Result<Delivery> {
        let delivery = Delivery { time: self.now, actor: self.request.caller.actor(), results };
        let mut kept = delivery.clone();
        kept.results
            .sort_by_key(|result| matches!(result.outcome, HookOutcome::Duplicate | HookOutcome::Ignored));
        kept.results.truncate(RESULTS_KEPT);
        self.tx.add_delivery(&kept).await?;
        Ok(delivery)
    }

    async fn read_alert(&mut self, alert: Value) -> Result<HookResult> {
        let group = alert["labels"]["node_group"].as_str().map(String::from);
        Ok(match serde_path_to_error::deserialize::<_, Alert>(alert) {
            Ok(alert) => result(Some(title(&alert)), group.as_deref(), self.take_alert(&alert).await?),
            Err(error) => result(
                None,
                group.as_deref(),
                (HookOutcome::Ignored, format!("the alert cannot be read: {error}")),
            ),
        })
    }

    async fn take_alert(&mut self, alert: &Alert) -> Result<(HookOutcome, String)> {
        let Some(group) = alert.group() else {
            return Ok((HookOutcome::Ignored, "it has no label `node_group`".into()));
        };
        if let Err(error) = self.check_scope(&group) {
            return Ok((HookOutcome::Ignored, error.to_string()));
        }
        // Not by sender, so that replicas with tokens of their own count as one.
        let key = format!("alert/{}", fingerprint(&json!(alert.labels)));
        let (scale, episode) =
            match alert.decide(self.tx.hook_memory(&key, self.now).await?.as_ref(), self.now) {
                Ok(decision) => decision,
                Err(skip) => return Ok(skip),
            };
        let cause = format!("alert {}", title(alert));
        let done = match scale {
            None => (
                HookOutcome::Unchanged,
                format!("there is nothing to do or take back now that it is {}", alert.status),
            ),
            Some(scale) => match self.scale_by_hook(&group, scale, &cause).await {
                Err(error @ Error::NodeGroupNotFound(_)) => (HookOutcome::Ignored, error.to_string()),
                done => done?,
            },
        };
        // An ignored alert may act on its next repeat, once the cause is mended.
        if done.0 != HookOutcome::Ignored {
            self.tx.save_hook_memory(&key, &episode, self.now).await?;
        }
        Ok(done)
    }

    async fn scale_by_hook(
        &mut self,
        name: &GroupName,
        scale: Scale,
        cause: &str,
    ) -> Result<(HookOutcome, String)> {
        let mut draft = self.load(name).await?;
        let group = &mut draft.group;
        if group.deleting || group.definition.scaled_by != ScaledBy::Api {
            let why = if group.deleting {
                "is being deleted".into()
            } else {
                format!("has scaledBy: {}", group.definition.scaled_by)
            };
            return Ok((HookOutcome::Ignored, format!("the group {why}")));
        }
        let before = group.target;
        // A change counts from where the target is already bound for.
        let bound_for = group.deferred.take().map_or(before, |deferred| deferred.size);
        let wanted = match scale {
            Scale::To(size) => i64::from(size),
            Scale::By(delta) => delta.saturating_add(bound_for.into()),
        };
        let (size, limit) = self.nearest_allowed(group, wanted).await?;
        // A schedule holds the target up, but not the size that the group returns to.
        let granted = wanted.min(size.into());
        let own_size = match scale {
            Scale::To(_) => granted,
            Scale::By(_) => granted.saturating_add(i64::from(group.own_size()) - i64::from(bound_for)),
        };
        let clamp =
            limit.as_ref().map(|limit| format!("; {scale} was clamped, because {limit}")).unwrap_or_default();
        let cools_until =
            group.scaled_up_at.map(|at| at + self.catalog.webhook_cooldown).filter(|until| *until > self.now);

        let (outcome, message) = match cools_until.filter(|_| size < before) {
            Some(at) => {
                group.deferred = Some(Deferred { size, at, actor: self.request.caller.actor() });
                (
                    HookOutcome::Deferred,
                    format!("the target goes from {before} to {size} when the cool-down ends, at {at:.0}"),
                )
            }
            None if size == before => (HookOutcome::Unchanged, format!("the target stays at {size}")),
            None => {
                self.set_target(&mut draft, size);
                (HookOutcome::Applied, format!("the target went from {before} to {size}"))
            }
        };
        draft.group.note_own_size(own_size);
        self.record(
            self.event(EventReason::Webhook, format!("{cause} asked for {scale}: {message}{clamp}"))
                .on_group(name),
        );
        self.save(&mut draft).await?;
        let is_clamped = limit.is_some() && outcome != HookOutcome::Deferred;
        Ok((if is_clamped { HookOutcome::Clamped } else { outcome }, message + &clamp))
    }

    /// With the limit that stands in the way of `wanted`, if one does.
    async fn nearest_allowed(&mut self, group: &Group, wanted: i64) -> Result<(u32, Option<String>)> {
        let (min_size, max_size) = (group.min_size(), group.definition.max_size);
        let size = wanted.clamp(min_size.into(), max_size.into()) as u32;
        let (catalog, totals) = (&self.catalog.clone(), self.targeted_totals().await?);
        let machine = catalog.machine_types.get(&group.definition.machine_type);
        let passed = |size: u32| {
            let (more, own) =
                (Totals::of(machine?, size.saturating_sub(group.target)), group.targeted(catalog));
            group
                .definition
                .limits
                .passed(own, own + more)
                .or_else(|| catalog.policy.limit_passed(totals, totals + more))
        };
        if let Some(limit) = passed(size) {
            let fitting = (group.target..size).take_while(|size| passed(*size).is_none()).last();
            return Ok((fitting.unwrap_or(group.target), Some(limit)));
        }
        let bound = if wanted < size.into() {
            format!(
                "{}minSize is {min_size}",
                if min_size > group.definition.min_size { "a schedule's " } else { "" }
            )
        } else {
            format!("maxSize is {max_size}")
        };
        Ok((size, (wanted != i64::from(size)).then_some(bound)))
    }
}
