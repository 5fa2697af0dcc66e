use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse, get,
    web::{Data, Path},
};
use askama::Template;
use serde::{Deserialize, Serialize};
use strum::IntoEnumIterator;

use super::{
    charts::SizeChart,
    frame::{Frame, render},
    loads::Loads,
    markup::{Tone, given},
    visitor::Visitor,
    week::Week,
};
use crate::{
    display,
    http::{Site, dashboard::markup, input},
    model::{Group, GroupName, MachineType, Phase, RecordedEvent, ScaledBy, Vm, WEEK, ZoneName},
    service::{EventFilter, Headcount, Page, Paging, Result, Trouble, VmFilter},
    system::clock,
};

const VMS_PER_PAGE: u32 = 25;
const EVENTS_SHOWN: u32 = 10;
const CHART_POINTS: i64 = 300;
const PERIODS: [(&str, Duration); 3] =
    [("hour", Duration::from_hours(1)), ("day", Duration::from_hours(24)), ("week", WEEK)];

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Query {
    phase: String,
    zone: String,
    find: String,
    period: String,
    after: String,
}

#[derive(Template)]
#[template(path = "dashboard/group.html")]
struct GroupPage {
    frame: Frame,
    query: Query,
    group: Group,
    machine: Option<MachineType>,
    troubles: Vec<Trouble>,
    has_vms_to_roll: bool,
    chart: SizeChart,
    loads: Loads,
    week: Week,
    /// In seconds.
    lead: f64,
    missing_headroom: Option<String>,
    headcounts: Vec<Headcount>,
    vms: Page<Vm>,
    events: Vec<RecordedEvent>,
}

impl GroupPage {
    fn link_after(&self, cursor: &str) -> String {
        markup::query_string(&Query { after: cursor.into(), ..self.query.clone() })
    }

    fn in_zone(&self, zone: &ZoneName) -> Vec<&Headcount> {
        self.headcounts.iter().filter(|count| count.zone == *zone).collect()
    }

    /// With those that it has left, while they have VMs.
    fn zones(&self) -> Vec<&ZoneName> {
        let mut zones: Vec<_> = self.group.definition.zones.iter().collect();
        for Headcount { zone, .. } in &self.headcounts {
            zones.extend((!zones.contains(&zone)).then_some(zone));
        }
        zones
    }

    fn phases(&self) -> Vec<String> {
        Phase::iter().map(|phase| phase.to_string()).collect()
    }

    fn is_filtered(&self) -> bool {
        [&self.query.phase, &self.query.zone, &self.query.find, &self.query.after]
            .iter()
            .any(|text| !text.is_empty())
    }

    fn cost(&self) -> Option<String> {
        let price =
            self.machine.as_ref()?.price_per_hour.filter(|_| self.group.definition.sizing.is_none())?;
        Some(format!("{:.2}", price * f64::from(self.group.target)))
    }

    fn sizes(&self) -> Option<String> {
        let sizing = self.group.definition.sizing.as_ref()?;
        let names = || sizing.machine_types.iter().map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
        Some(sizing.range().map_or_else(names, |(min, max)| {
            format!("{} to {} CPUs, {} to {}", min.cpus, max.cpus, min.memory, max.memory)
        }))
    }

    fn replaced(&self) -> u32 {
        self.group.target.saturating_sub(self.group.replacing.max(self.group.out_of_date))
    }
}

#[get("/groups/{name}")]
pub async fn show(
    site: Data<Site>,
    name: Path<GroupName>,
    request: HttpRequest,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (service, now) = (&site.service, clock::now());
    let mut query: Query = input::url_encoded(request.query_string().as_bytes())?;
    let group = service.group(&name).await?;
    let (period, length) = PERIODS.into_iter().find(|(name, _)| *name == query.period).unwrap_or(PERIODS[0]);
    query.period = period.into();
    // A young group's whole life fills the chart.
    let since = (now - length).max(group.created_at - Duration::from_secs(5));
    let filter = VmFilter {
        group: Some(name.clone()),
        phase: query.phase.parse().ok(),
        zone: given(&query.zone),
        name_part: given(&query.find.to_lowercase()),
        provider_id: None,
    };
    let events = EventFilter { group: Some(name.clone()), ..EventFilter::default() };
    let (report, expiries) = (
        site.autoscaler.last_report().unwrap_or_default(),
        service.expiries(&group.definition, now + WEEK).await?,
    );
    render(&GroupPage {
        lead: group.lead(&service.catalog()).as_secs_f64(),
        week: Week::of(&group.definition, &expiries, now),
        missing_headroom: report.missing_headroom.get(&name).cloned(),
        frame: visitor.frame,
        machine: service.catalog().machine_types.get(&group.definition.machine_type).cloned(),
        troubles: service.troubles(std::slice::from_ref(&group)).await?,
        has_vms_to_roll: service.has_vms_to_roll(&group).await?,
        chart: SizeChart::new(&service.size_history(&name, since, CHART_POINTS).await?, since, now),
        loads: Loads::of(&name, &report),
        headcounts: service.headcounts(&name).await?,
        vms: service.vms(&filter, &Paging { after: query.after.clone(), limit: VMS_PER_PAGE }).await?,
        events: service.events(&events, &Paging::first(EVENTS_SHOWN)).await?.items,
        query,
        group,
    })
}
