use actix_web::{
    HttpResponse, get,
    web::{Data, Path},
};
use askama::Template;

use super::{
    charts::{Bar, waterfall},
    frame::{Frame, render},
    markup::Tone,
    visitor::Visitor,
};
use crate::{
    display,
    http::{Site, dashboard::markup},
    model::{RecordedEvent, UsualTimes, Vm, VmName},
    service::{EventFilter, Offers, Paging, Result},
    system::clock,
};

const EVENTS_SHOWN: u32 = 20;

#[derive(Template)]
#[template(path = "dashboard/vm.html")]
struct VmPage {
    frame: Frame,
    vm: Vm,
    usual: UsualTimes,
    bars: Vec<Bar>,
    pods: Option<Vec<(String, bool)>>,
    offers: Offers,
    log: String,
    events: Vec<RecordedEvent>,
}

#[get("/vms/{name}")]
pub async fn show(site: Data<Site>, name: Path<VmName>, visitor: Visitor) -> Result<HttpResponse> {
    let service = &site.service;
    let vm = service.vm(&name).await?;
    // The record outlives its group.
    let usual = service.group(&vm.group).await.map(|group| group.usual_for(&vm).clone()).unwrap_or_default();
    let events = EventFilter { vm: Some(name.clone()), ..EventFilter::default() };
    render(&VmPage {
        frame: visitor.frame,
        bars: waterfall(&vm.steps, &usual, clock::now()),
        pods: service.pods_on(&vm.name),
        offers: service.offers(&visitor.caller, &vm).await?,
        log: service.vm_log(&name).await?,
        events: service.events(&events, &Paging::first(EVENTS_SHOWN)).await?.items,
        usual,
        vm,
    })
}
