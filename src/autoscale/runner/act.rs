//! Hands a decision's orders to the service, and records its events and its report.

use std::{collections::HashSet, sync::Arc};

use super::{Autoscaler, State};
use crate::{
    autoscale::decision::Decision,
    model::{Event, EventReason, Group, Order, ScaledBy},
    system::clock,
};

impl Autoscaler {
    /// Tells whether all went through. `said` holds the events that need no repeating while they stay true.
    pub(super) async fn act(
        &self,
        Decision { orders, steering, events: warnings, report, corrections, blocked, .. }: Decision,
        said: &mut HashSet<String>,
    ) -> bool {
        let settings = &self.service.catalog().autoscale;
        let now = clock::now();
        let mut events = Vec::new();
        for (group, (generation, corrections)) in corrections.into_iter().filter(|_| !settings.observe_only) {
            if let Err(error) = self.service.note_corrections(&group, generation, corrections).await {
                tracing::error!(%error, %group, "cannot record what was learned");
            }
        }
        let was_blocked = self.inputs.lock().await.records.groups.iter().any(|(it, _)| it.blocked_pods > 0);
        if (was_blocked || !blocked.is_empty())
            && let Err(error) = self.service.note_blocked(&blocked).await
        {
            tracing::error!(%error, "cannot record which pods are blocked");
        }

        let mut has_steered = true;
        for (group, nodes) in steering.iter().filter(|_| !settings.observe_only) {
            if let Err(error) = self.service.steer(group, nodes).await {
                tracing::error!(%error, %group, "cannot record which nodes are spare");
                has_steered = false;
            }
        }
        for (group, orders) in &orders {
            if settings.observe_only {
                events.extend(
                    orders.iter().filter_map(|order| would(order, now)).map(|event| event.on_group(group)),
                );
            } else if let Err(error) = self.service.carry_out(group, orders).await {
                events.push(
                    Event::new(now, EventReason::AutoscalingRefused, error.to_string())
                        .on_group(group)
                        .warning(),
                );
            }
        }
        let went_through = settings.observe_only || (has_steered && events.is_empty());
        events.extend(warnings.into_iter().filter(|_| !settings.observe_only));
        for (group, why) in &report.missing_headroom {
            events.push(Event::new(now, EventReason::HeadroomMissing, why).on_group(group).warning());
        }
        // Why a headroom is missing changes as nodes come and go, and the group's page has the latest.
        let key = |event: &Event| {
            let message =
                if event.reason == EventReason::HeadroomMissing.to_string() { "" } else { &event.message };
            format!("{:?} {:?} {message}", event.group, event.vm)
        };
        let before = std::mem::replace(said, events.iter().map(key).collect());
        events.retain(|event| !before.contains(&key(event)));
        if !events.is_empty()
            && let Err(error) = self.service.note(&events).await
        {
            tracing::error!(%error, "cannot record an event");
        }
        let is_ours = |(group, _): &(Group, _)| group.definition.scaled_by == ScaledBy::PendingPods;
        let has_work =
            settings.provision.is_some() || self.inputs.lock().await.records.groups.iter().any(is_ours);
        self.state.send_replace(State::Live {
            report: Arc::new(report),
            is_scaling: has_work && !settings.observe_only,
        });
        went_through
    }
}

fn would(order: &Order, now: jiff::Timestamp) -> Option<Event> {
    match order {
        Order::Add { why, .. } => Some(Event::new(now, EventReason::WouldScaleUp, why)),
        Order::BeginConsolidation { why, .. } => Some(Event::new(now, EventReason::WouldConsolidate, why)),
        Order::Cordon { vm, why, .. } => {
            Some(Event { vm: Some(vm.clone()), ..Event::new(now, EventReason::WouldScaleDown, why) })
        }
        Order::DeleteGroup => Some(Event::new(now, EventReason::WouldDeleteGroup, "it has stayed empty")),
        _ => None,
    }
}
