//! The buttons. One that takes pods away first leads to a page that says which.

use actix_web::{
    HttpResponse, get, post,
    web::{Data, Path, ServiceConfig},
};
use askama::Template;
use serde::Deserialize;

use super::{
    frame::{Frame, render},
    visitor::{Posted, Visitor},
};
use crate::{
    http::Site,
    model::*,
    service::{Error, Request, Resize, Result, VmAction},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(scale).service(confirm_group).service(act_on_group);
    config.service(confirm_vm).service(act_on_vm).service(confirm_zone).service(act_on_zone);
}

/// What a change takes away.
pub struct Impact {
    pub vms: Vec<VmName>,
    pub pods: Option<Vec<Workload>>,
}

impl Impact {
    pub const SHOWN: usize = 30;

    pub fn of(site: &Site, vms: Vec<VmName>) -> Self {
        Self { pods: site.service.pods_on(&vms), vms }
    }
}

#[derive(Template)]
#[template(path = "dashboard/confirm.html")]
struct ConfirmPage {
    frame: Frame,
    verb: &'static str,
    subject: String,
    effect: &'static str,
    impact: Impact,
    /// From the top of the site.
    back: String,
    /// From and to.
    size: Option<(u32, u32)>,
    can_force: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    force: bool,
    /// The target that the visitor was shown the consequences for.
    from: Option<u32>,
    size: Option<u32>,
}

impl Posted<Answer> {
    fn request(&self) -> Request {
        Request { force: self.form.force, ..self.visitor.request() }
    }
}

#[post("/groups/{name}/scale")]
async fn scale(site: Data<Site>, name: Path<GroupName>, posted: Posted<Answer>) -> Result<HttpResponse> {
    let size = posted.form.size.ok_or_else(|| Error::invalid("size", "is required"))?;
    let back = format!("groups/{name}");
    let target = site.service.group(&name).await?.target;
    if size < target && posted.form.from != Some(target) {
        let removes = site.service.resize(&posted.visitor.dry_run(), &name, Resize::To(size)).await?.removes;
        return render(&ConfirmPage {
            frame: posted.visitor.frame,
            verb: "Scale down",
            subject: format!("{name} to {size}"),
            effect: "As things stand, these VMs cost least to lose. They are drained and deleted.",
            impact: Impact::of(&site, removes),
            back,
            size: Some((target, size)),
            can_force: true,
        });
    }
    site.service.resize(&posted.request(), &name, Resize::To(size)).await?;
    Ok(posted.visitor.frame.redirect(&back))
}

#[get("/groups/{name}/{action}")]
async fn confirm_group(
    site: Data<Site>,
    path: Path<(GroupName, String)>,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    let (verb, effect) = match action.as_str() {
        "roll" => ("Roll", "Each VM that is out of date is replaced, within the group's limits."),
        "delete" => ("Delete", "Its VMs are drained and deleted with their disks. This cannot be undone."),
        _ => return Err(Error::RouteNotFound),
    };
    visitor.needs(Role::Admin)?;
    let vms = site.service.vms_in_group(&name, action == "roll").await?;
    let (subject, back, impact) = (format!("group {name}"), format!("groups/{name}"), Impact::of(&site, vms));
    render(&ConfirmPage {
        frame: visitor.frame,
        verb,
        subject,
        effect,
        impact,
        back,
        size: None,
        can_force: action == "delete",
    })
}

#[post("/groups/{name}/{action}")]
async fn act_on_group(
    site: Data<Site>,
    path: Path<(GroupName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let ((name, action), service, request) = (path.into_inner(), &site.service, posted.request());
    match action.as_str() {
        "pause" | "resume" => _ = service.set_paused(&request, &name, action == "pause").await?,
        "roll" => _ = service.roll(&request, &name, false).await?,
        "delete" => {
            return service.delete_group(&request, &name).await.map(|_| posted.visitor.frame.redirect(""));
        }
        _ => return Err(Error::RouteNotFound),
    }
    Ok(posted.visitor.frame.redirect(&format!("groups/{name}")))
}

async fn change_vm(site: &Site, request: &Request, name: &VmName, action: &str) -> Result<Vm> {
    let action = match action {
        "stop" => VmAction::Stop,
        "start" => VmAction::Start,
        "replace" => VmAction::Replace,
        "forget" => VmAction::Forget,
        "delete" => return site.service.delete_vm(request, name).await,
        _ => return Err(Error::RouteNotFound),
    };
    site.service.act_on_vm(request, name, action).await
}

#[get("/vms/{name}/{action}")]
async fn confirm_vm(
    site: Data<Site>,
    path: Path<(VmName, String)>,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    let (verb, effect) = match action.as_str() {
        "stop" => ("Stop", "It is drained and shut down. It keeps its disk and its place in the target."),
        "replace" => ("Replace", "A new VM takes its place; this one is drained and deleted with its disk."),
        "delete" => {
            ("Delete", "It is drained and deleted with its disk, and the group's target goes down by one.")
        }
        "forget" => (
            "Forget",
            "Only for a host that is gone for good: the Node is deleted without a drain, and the machine is not looked for.",
        ),
        _ => return Err(Error::RouteNotFound),
    };
    visitor.needs(if action == "forget" { Role::Admin } else { Role::Scaler })?;
    site.service.vm(&name).await?;
    let (subject, back, impact) = (name.to_string(), format!("vms/{name}"), Impact::of(&site, vec![name]));
    render(&ConfirmPage {
        frame: visitor.frame,
        verb,
        subject,
        effect,
        impact,
        back,
        size: None,
        can_force: true,
    })
}

#[post("/vms/{name}/{action}")]
async fn act_on_vm(
    site: Data<Site>,
    path: Path<(VmName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let vm = change_vm(&site, &posted.request(), &path.0, &path.1).await?;
    Ok(posted.visitor.frame.redirect(&format!("vms/{}", vm.name)))
}

#[get("/zones/{name}/drain")]
async fn confirm_zone(site: Data<Site>, name: Path<ZoneName>, visitor: Visitor) -> Result<HttpResponse> {
    site.service.set_zone_mode(&visitor.dry_run(), &name, ZoneMode::Draining).await?;
    render(&ConfirmPage {
        frame: visitor.frame,
        verb: "Drain",
        subject: format!("zone {name}"),
        effect: "Its VMs are replaced by ones in their groups' other zones. A group with no other zone waits.",
        impact: Impact::of(&site, site.service.vms_in_zone(&name).await?),
        back: "zones".into(),
        size: None,
        can_force: false,
    })
}

#[post("/zones/{name}/{action}")]
async fn act_on_zone(
    site: Data<Site>,
    path: Path<(ZoneName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let mode = match path.1.as_str() {
        "cordon" => ZoneMode::Cordoned,
        "uncordon" => ZoneMode::Open,
        "drain" => ZoneMode::Draining,
        _ => return Err(Error::RouteNotFound),
    };
    site.service.set_zone_mode(&posted.request(), &path.0, mode).await?;
    Ok(posted.visitor.frame.redirect("zones"))
}
