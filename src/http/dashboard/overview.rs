use actix_web::{
    HttpResponse, get,
    web::{Data, ServiceConfig},
};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
    words::{self, Tone},
};
use crate::{
    http::Site,
    model::Group,
    service::{ClusterSummary, Paging, Result, ZoneSummary},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(show);
}

#[derive(Template)]
#[template(path = "dashboard/overview.html")]
struct OverviewPage {
    frame: Frame,
    cluster: ClusterSummary,
    groups: Vec<Group>,
    zones: Vec<ZoneSummary>,
}

#[get("/")]
async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    let (service, all) = (&site.service, Paging::first(1000));
    render(&OverviewPage {
        frame: visitor.frame,
        cluster: service.cluster().await?,
        groups: service.groups(&all).await?.items,
        zones: service.zones(&all).await?.items,
    })
}
