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
    /// Each with the first of the VMs that its drain waits for.
    zones: Vec<(ZoneSummary, Vec<Vm>)>,
}

async fn left_to_drain(service: &Service, zone: &ZoneSummary) -> Result<Vec<Vm>> {
    let mut vms = Vec::new();
    if zone.mode == ZoneMode::Draining {
        for name in service.vms_in_zone(&zone.name).await?.iter().take(VMS_SHOWN) {
            vms.push(service.vm(name).await?);
        }
    }
    Ok(vms)
}

#[get("/zones")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let mut zones = Vec::new();
    for zone in site.service.zones(&Paging::first(1000)).await?.items {
        let left = left_to_drain(&site.service, &zone).await?;
        zones.push((zone, left));
    }
    render(&ZonesPage { frame: visitor.frame, cluster: site.service.cluster().await?, zones })
}
