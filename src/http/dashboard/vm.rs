use actix_web::{
    HttpResponse, get,
    web::{Data, Path, ServiceConfig},
};
use askama::Template;

use super::{
    frame::{Frame, render},
    visitor::Visitor,
    words::{self, Tone},
};
use crate::{
    http::Site,
    model::{Vm, VmName},
    service::Result,
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(show);
}

#[derive(Template)]
#[template(path = "dashboard/vm.html")]
struct VmPage {
    frame: Frame,
    vm: Vm,
    log: String,
}

#[get("/vms/{name}")]
async fn show(site: Data<Site>, name: Path<VmName>, visitor: Visitor) -> Result<HttpResponse> {
    render(&VmPage {
        frame: visitor.frame,
        vm: site.service.vm(&name).await?,
        log: site.service.vm_log(&name).await?,
    })
}
