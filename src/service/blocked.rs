//! Shows on a group that pods wait for room which it cannot add, and who holds that room.

use std::{collections::BTreeMap, time::Duration};

use super::{Request, Result, Service};
use crate::{
    display::counted,
    model::{
        Blocked, ConditionReason, ConditionType, EventReason, Group, GroupName, Role, Scarcity, Totals,
        ZoneName, first_lines,
    },
};

const NAMED: usize = 3;
/// A busy group at its limit is blocked and free in turns, and each Warning is a notification.
const WARNING_INTERVAL: Duration = Duration::from_mins(10);

impl Service {
    /// It is no caller's change, so the groups' generations stay.
    pub(crate) async fn note_blocked(&self, blocked: &BTreeMap<GroupName, Blocked>) -> Result<()> {
        let (groups, holdings) = {
            let mut tx = self.store.read().await?;
            (tx.all_groups().await?, tx.holdings().await?)
        };
        let news = |group: &Group| {
            let now = blocked.get(group.name()).map(|it| (it.pods, it.in_words(group.name(), &holdings)));
            let shown = group.conditions.of(ConditionType::RoomForPods).map(|it| &it.message);
            (now.as_ref().map(|(_, message)| message) != shown).then(|| (group.name().clone(), now))
        };
        for (name, now) in groups.iter().filter_map(news).collect::<Vec<_>>() {
            self.change(&Request::by_pending_pods(), Role::Admin, async |change| {
                let Some(mut group) = change.tx.group(&name).await? else { return Ok(()) };
                let is_new = group.blocked_pods == 0;
                let has_rested =
                    group.blocked_warning_at.is_none_or(|at| at + WARNING_INTERVAL <= change.now);
                if let Some((_, message)) = now.as_ref().filter(|_| is_new && has_rested) {
                    group.blocked_warning_at = Some(change.now);
                    change
                        .record(change.event(EventReason::ScaleUpBlocked, message).on_group(&name).warning());
                }
                group.note_blocked(now, change.now);
                Ok(change.tx.save_group(&group).await?)
            })
            .await?;
        }
        Ok(())
    }
}

impl Group {
    /// With how many pods, and the message.
    pub(super) fn note_blocked(&mut self, blocked: Option<(u32, String)>, now: jiff::Timestamp) {
        self.blocked_pods = blocked.as_ref().map_or(0, |(pods, _)| *pods);
        match blocked.map(|(_, message)| ConditionReason::ScaleUpBlocked.fails(message)) {
            Some(verdict) => self.conditions.report(ConditionType::RoomForPods, verdict, now),
            None => self.conditions.withdraw(ConditionType::RoomForPods),
        }
    }
}

impl Blocked {
    fn in_words(&self, group: &GroupName, holdings: &[(GroupName, ZoneName, Totals)]) -> String {
        let holders = |is_meant: &dyn Fn(&GroupName, &ZoneName) -> bool| {
            let mut sums: BTreeMap<_, Totals> = BTreeMap::new();
            for (group, _, held) in holdings.iter().filter(|(group, zone, _)| is_meant(group, zone)) {
                sums.insert(group, sums.get(group).copied().unwrap_or_default() + *held);
            }
            let mut sums = Vec::from_iter(sums);
            sums.sort_by_key(|(_, held)| std::cmp::Reverse(held.memory));
            let spell = |(group, held): &(_, Totals)| {
                format!("group {group} holds {held} in {}", counted(held.nodes, "VM"))
            };
            Some(first_lines(&sums.iter().map(spell).collect::<Vec<_>>(), NAMED).join(", "))
                .filter(|it| !it.is_empty())
        };
        let of_scarcity = |scarcity: &Scarcity| match scarcity {
            Scarcity::Policy => holders(&|_, _| true),
            Scarcity::Zone(name) => Some(format!("in zone {name}, {}", holders(&|_, zone| zone == name)?)),
        };
        let own = holders(&|holder, _| self.scarcities.is_empty() && holder == group);
        let causes = first_lines(&Vec::from_iter(self.causes.iter().cloned()), NAMED).join(", and ");
        let waiting =
            format!("no node can be added for {}, because {causes}", counted(self.pods, "pending pod"));
        let parts: Vec<_> =
            [waiting].into_iter().chain(self.scarcities.iter().filter_map(of_scarcity)).chain(own).collect();
        parts.join("; ")
    }
}
