use std::collections::HashSet;

use actix_web::{HttpResponse, get, web::Data};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
};
use crate::{
    display,
    http::{Site, dashboard::markup},
    model::{Condition, ConditionReason, ConditionStatus, ConditionType, Group, UsualTimes, Vm},
    service::{ClusterSummary, Paging, Result, Trouble, ZoneSummary},
};

const JOINS_SHOWN: u32 = 8;
const MAX_ROWS: u32 = 10_000;

#[derive(Template)]
#[template(path = "dashboard/overview.html")]
struct OverviewPage {
    frame: Frame,
    cluster: ClusterSummary,
    groups: Vec<Group>,
    zones: Vec<ZoneSummary>,
    outages: Vec<Outage>,
    troubles: Vec<Trouble>,
    joins: Vec<Vm>,
}

impl OverviewPage {
    fn total(&self, of: fn(&Group) -> u32) -> u32 {
        self.groups.iter().map(of).sum()
    }

    fn ready(&self) -> u32 {
        self.total(|group| group.ready)
    }

    fn target(&self) -> u32 {
        self.total(|group| group.target)
    }

    fn concerns(&self) -> usize {
        self.outages.len() + self.troubles.len()
    }

    fn is_changing(&self) -> bool {
        self.groups.iter().any(|group| display::group_state(group).0 == "busy")
    }

    fn usual_times(&self, vm: &Vm) -> UsualTimes {
        self.groups
            .iter()
            .find(|group| *group.name() == vm.group)
            .map(|group| group.usual_for(vm).clone())
            .unwrap_or_default()
    }
}

/// Something wrong that is no VM's own.
struct Outage {
    place: String,
    page: String,
    condition: Condition,
}

/// Leaves out what `troubles` say already.
fn outages(
    cluster: &ClusterSummary,
    zones: &[ZoneSummary],
    groups: &[Group],
    troubles: &[Trouble],
) -> Vec<Outage> {
    let mut all = Vec::new();
    let mut add = |place: String, page: String, condition: &Condition| {
        if condition.status == ConditionStatus::False {
            all.push(Outage { place, page, condition: condition.clone() });
        }
    };
    for condition in cluster
        .conditions
        .0
        .iter()
        .filter(|condition| condition.own_reason() != Some(ConditionReason::BelowTarget))
    {
        add("Cluster".into(), "zones#cluster".into(), condition);
    }
    for ZoneSummary { name, conditions, .. } in zones {
        let is_named = troubles.iter().any(|it| it.example.failure.is_some() && it.example.zone == *name);
        for condition in
            conditions.0.iter().filter(|condition| !is_named || !condition.is(ConditionType::JoinsSucceed))
        {
            add(format!("Zone {name}"), format!("zones#zone-{name}"), condition);
        }
    }
    let named: HashSet<_> = troubles.iter().flat_map(|trouble| &trouble.groups).collect();
    for group in groups.iter().filter(|group| !named.contains(group.name())) {
        if let Some(condition) = group.fault() {
            add(format!("Group {}", group.name()), format!("groups/{}", group.name()), condition);
        }
    }
    all
}

#[get("/")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let (service, all) = (&site.service, Paging::first(MAX_ROWS));
    let (cluster, groups, zones) =
        (service.cluster().await?, service.groups(&all).await?.items, service.zones(&all).await?.items);
    let troubles = service.troubles(&groups).await?;
    render(&OverviewPage {
        frame: visitor.frame,
        outages: outages(&cluster, &zones, &groups, &troubles),
        troubles,
        joins: service.joins_in_flight(JOINS_SHOWN).await?,
        cluster,
        groups,
        zones,
    })
}
