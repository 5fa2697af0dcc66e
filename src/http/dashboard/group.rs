use actix_web::{
    HttpRequest, HttpResponse, get, post,
    web::{Data, Path, ServiceConfig},
};
use askama::Template;
use serde::Deserialize;

use super::{
    frame::{Frame, render},
    visitor::{Posted, Visitor},
    words::{self, Tone},
};
use crate::{
    http::{Site, input},
    model::{Group, GroupName, Vm},
    service::{Page, Paging, Resize, Result, VmFilter},
};

const VMS_PER_PAGE: u32 = 50;
const FAILURES_SHOWN: u32 = 5;

pub fn routes(config: &mut ServiceConfig) {
    config.service(show).service(scale);
}

#[derive(Template)]
#[template(path = "dashboard/group.html")]
struct GroupPage {
    frame: Frame,
    group: Group,
    vms: Page<Vm>,
    failed: Vec<Vm>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct GroupQuery {
    after: String,
}

#[get("/groups/{name}")]
async fn show(
    site: Data<Site>,
    name: Path<GroupName>,
    request: HttpRequest,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let GroupQuery { after } = input::url_encoded(request.query_string().as_bytes())?;
    let filter = VmFilter { group: Some(name.clone()), ..VmFilter::default() };
    render(&GroupPage {
        frame: visitor.frame,
        group: site.service.group(&name).await?,
        vms: site.service.vms(&filter, &Paging { after, limit: VMS_PER_PAGE }).await?,
        failed: site.service.recent_failures(&name, FAILURES_SHOWN).await?,
    })
}

#[derive(Deserialize)]
struct ScaleForm {
    size: u32,
}

#[post("/groups/{name}/scale")]
async fn scale(site: Data<Site>, name: Path<GroupName>, posted: Posted<ScaleForm>) -> Result<HttpResponse> {
    let group = site.service.resize(&posted.visitor.request(), &name, Resize::To(posted.form.size)).await?;
    Ok(posted.visitor.frame.redirect(&format!("groups/{}", group.name())))
}
