use actix_web::{HttpResponse, get, web::Data};
use askama::Template;

use super::{
    frame::{Frame, render},
    markup::Tone,
    visitor::Visitor,
};
use crate::{
    display,
    http::{Site, dashboard::markup},
    model::{Vm, ZoneMode},
    service::{ClusterSummary, Paging, Result, Service, ZoneSummary},
};

const VMS_SHOWN: usize = 10;

#[derive(Template)]
#[template(path = "dashboard/zones.html")]
struct ZonesPage {
    frame: Frame,
    cluster: ClusterSummary,
    /// Each with how many VMs its drains wait for, and the first of them.
    zones: Vec<(ZoneSummary, usize, Vec<Vm>)>,
}

/// How many there are, and the first of them.
async fn left_to_drain(service: &Service, zone: &ZoneSummary) -> Result<(usize, Vec<Vm>)> {
    let hosts: Vec<_> =
        zone.hosts.iter().filter(|host| host.mode == ZoneMode::Draining).map(|host| &host.name).collect();
    let names = match zone.mode {
        ZoneMode::Draining => service.vms_in_zone(&zone.name).await?,
        _ if hosts.is_empty() => Vec::new(),
        _ => service.vms_on_hosts(&zone.name, &hosts).await?,
    };
    let mut vms = Vec::new();
    for name in names.iter().take(VMS_SHOWN) {
        vms.push(service.vm(name).await?);
    }
    Ok((names.len(), vms))
}

#[get("/zones")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let mut zones = Vec::new();
    for zone in site.service.zones(&Paging::first(1000)).await?.items {
        let (count, left) = left_to_drain(&site.service, &zone).await?;
        zones.push((zone, count, left));
    }
    render(&ZonesPage { frame: visitor.frame, cluster: site.service.cluster().await?, zones })
}
