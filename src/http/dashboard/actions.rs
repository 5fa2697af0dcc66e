//! The buttons. One that takes something away first leads to a page that says what.

use actix_web::{
    HttpResponse, get, post,
    web::{Data, Path, ServiceConfig},
};

use super::{
    confirm::{Answer, ask, carry_out},
    visitor::{Posted, Visitor},
};
use crate::{
    http::Site,
    model::{GroupName, HostName, VmName, ZoneMode, ZoneName},
    service::{Error, Impact, Request, Resize, Result, Service, VmAction},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(scale).service(confirm_group).service(act_on_group);
    config.service(confirm_vm).service(act_on_vm).service(confirm_zone).service(act_on_zone);
    config.service(confirm_host).service(act_on_host);
}

/// A change that can take pods or VMs away.
pub enum Deed {
    Scale(GroupName, u32),
    Resume(GroupName),
    Roll(GroupName),
    DeleteGroup(GroupName),
    Stop(VmName),
    Replace(VmName),
    Forget(VmName),
    DeleteVm(VmName),
    Drain(ZoneName),
    DrainHost(ZoneName, HostName),
}

impl Deed {
    fn on_group(name: GroupName, action: &str) -> Result<Self> {
        match action {
            "resume" => Ok(Self::Resume(name)),
            "roll" => Ok(Self::Roll(name)),
            "delete" => Ok(Self::DeleteGroup(name)),
            _ => Err(Error::RouteNotFound),
        }
    }

    fn on_vm(name: VmName, action: &str) -> Result<Self> {
        match action {
            "stop" => Ok(Self::Stop(name)),
            "replace" => Ok(Self::Replace(name)),
            "forget" => Ok(Self::Forget(name)),
            "delete" => Ok(Self::DeleteVm(name)),
            _ => Err(Error::RouteNotFound),
        }
    }

    pub async fn apply(&self, service: &Service, request: &Request) -> Result<()> {
        match self {
            Self::Scale(name, size) => service.resize(request, name, Resize::To(*size)).await.map(drop),
            Self::Resume(name) => service.set_paused(request, name, false).await.map(drop),
            Self::Roll(name) => service.roll(request, name, false).await.map(drop),
            Self::DeleteGroup(name) => service.delete_group(request, name).await.map(drop),
            Self::Stop(name) => service.act_on_vm(request, name, VmAction::Stop).await.map(drop),
            Self::Replace(name) => service.act_on_vm(request, name, VmAction::Replace).await.map(drop),
            Self::Forget(name) => service.act_on_vm(request, name, VmAction::Forget).await.map(drop),
            Self::DeleteVm(name) => service.delete_vm(request, name).await.map(drop),
            Self::Drain(name) => service.set_zone_mode(request, name, ZoneMode::Draining).await.map(drop),
            Self::DrainHost(zone, host) => {
                service.set_host_mode(request, zone, host, ZoneMode::Draining).await.map(drop)
            }
        }
    }

    /// Whether it needs no confirmation.
    pub fn is_harmless(&self, impact: &Impact) -> bool {
        match self {
            Self::Scale(..) => impact.target.map_or(impact.vms.is_empty(), |(from, to)| from < to),
            Self::Resume(_) => impact.vms.is_empty(),
            _ => false,
        }
    }

    pub fn is_about_size(&self) -> bool {
        matches!(self, Self::Scale(..) | Self::DeleteVm(_))
    }

    pub fn can_force(&self) -> bool {
        !matches!(self, Self::Resume(_) | Self::Roll(_) | Self::Drain(_) | Self::DrainHost(..))
    }

    pub fn keeps_disks(&self) -> bool {
        matches!(self, Self::Stop(_))
    }

    /// Its page must open even if only force can do it.
    pub fn may_need_force(&self) -> bool {
        matches!(self, Self::Forget(_))
    }

    pub fn verb(&self, impact: &Impact) -> &'static str {
        match self {
            Self::Scale(..) if impact.target.is_some_and(|(from, to)| to < from) => "Scale down",
            Self::Scale(..) => "Scale",
            Self::Resume(_) => "Resume",
            Self::Roll(_) => "Roll",
            Self::DeleteGroup(_) | Self::DeleteVm(_) => "Delete",
            Self::Stop(_) => "Stop",
            Self::Replace(_) => "Replace",
            Self::Forget(_) => "Forget",
            Self::Drain(_) | Self::DrainHost(..) => "Drain",
        }
    }

    pub fn subject(&self) -> String {
        match self {
            Self::Scale(name, size) => format!("{name} to {size}"),
            Self::Resume(name) | Self::Roll(name) | Self::DeleteGroup(name) => format!("group {name}"),
            Self::Stop(name) | Self::Replace(name) | Self::Forget(name) | Self::DeleteVm(name) => {
                name.to_string()
            }
            Self::Drain(name) => format!("zone {name}"),
            Self::DrainHost(zone, host) => format!("host {host} of zone {zone}"),
        }
    }

    pub fn effect(&self) -> &'static str {
        match self {
            Self::Scale(..) => "The VMs that cost least to lose are drained and deleted.",
            Self::Resume(_) => "What the pause has held back goes ahead.",
            Self::Roll(_) => "Each VM that is out of date is replaced, within the group's limits.",
            Self::DeleteGroup(_) => {
                "Its VMs are drained and deleted with their disks. This cannot be undone."
            }
            Self::Stop(_) => "It is drained and shut down. It keeps its disk and its place in the target.",
            Self::Replace(_) => "A new VM takes its place; this one is drained and deleted with its disk.",
            Self::Forget(_) => {
                "Only for a host that is gone for good: the Node is deleted without a drain, and the machine is not looked for."
            }
            Self::DeleteVm(_) => "It is drained and deleted with its disk.",
            Self::DrainHost(..) => {
                "Its VMs are replaced by ones on other hosts, or in their groups' other zones."
            }
            Self::Drain(_) => {
                "Its VMs are replaced by ones in their groups' other zones. A group with no other zone waits."
            }
        }
    }

    /// From the top of the site.
    pub fn last_page(&self) -> String {
        match self {
            Self::Scale(name, _) | Self::Resume(name) | Self::Roll(name) | Self::DeleteGroup(name) => {
                format!("groups/{name}")
            }
            Self::Stop(name) | Self::Replace(name) | Self::Forget(name) | Self::DeleteVm(name) => {
                format!("vms/{name}")
            }
            Self::Drain(_) | Self::DrainHost(..) => "zones".into(),
        }
    }

    pub fn next_page(&self) -> String {
        if matches!(self, Self::DeleteGroup(_)) { String::new() } else { self.last_page() }
    }
}

#[post("/groups/{name}/scale")]
async fn scale(site: Data<Site>, name: Path<GroupName>, posted: Posted<Answer>) -> Result<HttpResponse> {
    let size = posted.form.size.ok_or_else(|| Error::invalid("size", "is required"))?;
    carry_out(&site, Deed::Scale(name.into_inner(), size), posted).await
}

#[get("/groups/{name}/{action}")]
async fn confirm_group(
    site: Data<Site>,
    path: Path<(GroupName, String)>,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    ask(&site, Deed::on_group(name, &action)?, visitor).await
}

#[post("/groups/{name}/{action}")]
async fn act_on_group(
    site: Data<Site>,
    path: Path<(GroupName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    if action != "pause" {
        return carry_out(&site, Deed::on_group(name, &action)?, posted).await;
    }
    site.service.set_paused(&posted.visitor.request(), &name, true).await?;
    Ok(posted.visitor.frame.redirect(&format!("groups/{name}")))
}

#[get("/vms/{name}/{action}")]
async fn confirm_vm(
    site: Data<Site>,
    path: Path<(VmName, String)>,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    ask(&site, Deed::on_vm(name, &action)?, visitor).await
}

#[post("/vms/{name}/{action}")]
async fn act_on_vm(
    site: Data<Site>,
    path: Path<(VmName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let ((name, action), service, request) = (path.into_inner(), &site.service, posted.visitor.request());
    let vm = match action.as_str() {
        "start" => service.act_on_vm(&request, &name, VmAction::Start).await?,
        "keep" => service.keep_vm(&request, &name).await?,
        "adopt" => service.adopt_vm(&request, &name).await?,
        _ => return carry_out(&site, Deed::on_vm(name, &action)?, posted).await,
    };
    Ok(posted.visitor.frame.redirect(&format!("vms/{}", vm.name)))
}

#[get("/zones/{name}/drain")]
async fn confirm_zone(site: Data<Site>, name: Path<ZoneName>, visitor: Visitor) -> Result<HttpResponse> {
    ask(&site, Deed::Drain(name.into_inner()), visitor).await
}

#[post("/zones/{name}/{action}")]
async fn act_on_zone(
    site: Data<Site>,
    path: Path<(ZoneName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let (name, action) = path.into_inner();
    let mode = match action.as_str() {
        "cordon" => ZoneMode::Cordoned,
        "uncordon" => ZoneMode::Open,
        "drain" => return carry_out(&site, Deed::Drain(name), posted).await,
        _ => return Err(Error::RouteNotFound),
    };
    site.service.set_zone_mode(&posted.visitor.request(), &name, mode).await?;
    Ok(posted.visitor.frame.redirect("zones"))
}

#[get("/zones/{name}/hosts/{host}/drain")]
async fn confirm_host(
    site: Data<Site>,
    path: Path<(ZoneName, HostName)>,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let (zone, host) = path.into_inner();
    ask(&site, Deed::DrainHost(zone, host), visitor).await
}

#[post("/zones/{name}/hosts/{host}/{action}")]
async fn act_on_host(
    site: Data<Site>,
    path: Path<(ZoneName, HostName, String)>,
    posted: Posted<Answer>,
) -> Result<HttpResponse> {
    let (zone, host, action) = path.into_inner();
    let mode = match action.as_str() {
        "cordon" => ZoneMode::Cordoned,
        "uncordon" => ZoneMode::Open,
        "drain" => return carry_out(&site, Deed::DrainHost(zone, host), posted).await,
        _ => return Err(Error::RouteNotFound),
    };
    site.service.set_host_mode(&posted.visitor.request(), &zone, &host, mode).await?;
    Ok(posted.visitor.frame.redirect("zones"))
}
