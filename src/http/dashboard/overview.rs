use actix_web::{HttpResponse, get, web::Data};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
    words,
};
use crate::{
    http::Site,
    model::*,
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
    /// What is wrong with the cluster or a zone, by where.
    outages: Vec<(String, Condition)>,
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
        self.groups.iter().any(|group| words::group_state(group).0 == "busy")
    }

    fn usual_times(&self, vm: &Vm) -> UsualTimes {
        self.groups
            .iter()
            .find(|group| *group.name() == vm.group)
            .map(|group| group.usual_for(vm).clone())
            .unwrap_or_default()
    }
}

fn outages(cluster: &ClusterSummary, zones: &[ZoneSummary]) -> Vec<(String, Condition)> {
    let in_cluster = cluster.conditions.0.iter().filter(|condition| condition.reason != "BelowTarget");
    let in_zones = zones.iter().flat_map(|zone| {
        zone.conditions.0.iter().map(|condition| (format!("Zone {}", zone.name), condition))
    });
    let all = in_cluster.map(|condition| ("Cluster".to_owned(), condition)).chain(in_zones);
    all.filter(|(_, condition)| condition.status == ConditionStatus::False)
        .map(|(place, condition)| (place, condition.clone()))
        .collect()
}

#[get("/")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let (service, all) = (&site.service, Paging::first(MAX_ROWS));
    let (cluster, groups, zones) =
        (service.cluster().await?, service.groups(&all).await?.items, service.zones(&all).await?.items);
    render(&OverviewPage {
        frame: visitor.frame,
        outages: outages(&cluster, &zones),
        troubles: service.troubles(&groups).await?,
        joins: service.joins_in_flight(JOINS_SHOWN).await?,
        cluster,
        groups,
        zones,
    })
}
