//! Creating and editing a group.

use actix_web::{
    HttpResponse, ResponseError, get,
    http::StatusCode,
    post,
    web::{Data, Path, ServiceConfig},
};
use askama::Template;

use super::{
    form::{Entries, Field, Kind, OtherEdit, SECTIONS},
    frame::{Frame, render, render_with},
    visitor::{Posted, Visitor},
    words,
};
use crate::{
    http::Site,
    model::*,
    service::{Error, Generations, Impact, Request, Result},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(show_new).service(create).service(show_edit).service(save);
}

#[derive(Template)]
#[template(path = "dashboard/editor.html")]
struct EditorPage<'a> {
    frame: Frame,
    catalog: &'a Catalog,
    current: Option<Definition>,
    entries: Entries,
    faults: Vec<Fault>,
    refusal: Option<String>,
    other_edits: Vec<OtherEdit>,
    /// What saving would take away, and the fingerprint of that and of the definition.
    preview: Option<(Impact, String)>,
}

impl<'a> EditorPage<'a> {
    fn new(site: &'a Site, visitor: Visitor, current: Option<Definition>, entries: Entries) -> Result<Self> {
        visitor.needs(Role::Admin)?;
        Ok(Self {
            frame: visitor.frame,
            catalog: site.service.catalog(),
            current,
            entries,
            faults: Vec::new(),
            refusal: None,
            other_edits: Vec::new(),
            preview: None,
        })
    }

    fn version(&self) -> String {
        self.current.as_ref().map(|current| Entries::of(current).version()).unwrap_or_default()
    }

    fn faults_of(&self, field: &Field) -> Vec<String> {
        let word = |fault: &Fault| {
            if fault.field == field.key {
                fault.detail.clone()
            } else {
                format!("{}: {}", fault.field, fault.detail)
            }
        };
        self.faults.iter().filter(|fault| field.owns(fault)).map(word).collect()
    }

    /// Each with whether the group has it already; those come first and keep their order.
    fn zones(&self) -> Vec<(&ZoneName, bool)> {
        let kept = self
            .current
            .iter()
            .flat_map(|current| &current.zones)
            .filter(|zone| self.catalog.zones.contains_key(zone));
        let kept: Vec<_> = kept.collect();
        let others: Vec<_> =
            self.catalog.zones.keys().filter(|zone| !kept.contains(zone)).map(|zone| (zone, false)).collect();
        kept.into_iter().map(|zone| (zone, true)).chain(others).collect()
    }

    fn has_zone(&self, zone: &ZoneName) -> bool {
        self.entries.all("zones").any(|chosen| chosen == zone.as_str())
    }

    /// Shows the form again with what was typed.
    fn refuse(mut self, error: Error) -> Result<HttpResponse> {
        let status = error.status_code();
        match error {
            Error::Invalid(faults) => self.faults = faults.0,
            Error::NodeGroupExists(_) => {
                self.faults = Faults::one("name", FaultType::Invalid, error.to_string()).0
            }
            Error::Internal(_) => return Err(error),
            error => self.refusal = Some(error.to_string()),
        }
        render_with(status, &self)
    }
}

fn starting_point(catalog: &Catalog) -> Definition {
    let smallest =
        catalog.machine_types.iter().min_by_key(|(_, machine)| machine.memory).map(|(name, _)| name.clone());
    let zones = catalog.zones.keys().filter(|_| catalog.zones.len() == 1).cloned().collect();
    Definition {
        machine_type: smallest.unwrap_or_default(),
        zones,
        min_size: 1,
        max_size: 3,
        ..Definition::default()
    }
}

#[get("/new-group")]
async fn show_new(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    render(&EditorPage::new(&site, visitor, None, Entries::of(&starting_point(site.service.catalog())))?)
}

#[post("/new-group")]
async fn create(site: Data<Site>, posted: Posted<Entries>) -> Result<HttpResponse> {
    let (request, body) =
        (posted.visitor.request(), posted.form.applied_to(&starting_point(site.service.catalog())));
    let page = EditorPage::new(&site, posted.visitor, None, posted.form)?;
    match site.service.create_group(&request, body).await {
        Ok(group) => Ok(page.frame.redirect(&format!("groups/{}", group.name()))),
        Err(error) => page.refuse(error),
    }
}

#[get("/groups/{name}/edit")]
async fn show_edit(site: Data<Site>, name: Path<GroupName>, visitor: Visitor) -> Result<HttpResponse> {
    let current = site.service.group(&name).await?.definition;
    let entries = Entries::of(&current);
    render(&EditorPage::new(&site, visitor, Some(current), entries)?)
}

#[post("/groups/{name}/edit")]
async fn save(site: Data<Site>, name: Path<GroupName>, posted: Posted<Entries>) -> Result<HttpResponse> {
    let Posted { visitor, form: mut entries } = posted;
    let Group { definition: current, generation, .. } = site.service.group(&name).await?;
    let (other_edits, body) = (entries.catch_up(&current), entries.applied_to(&current));
    let request = Request { if_generation: Some(Generations::OneOf(vec![generation])), ..visitor.request() };
    let dry_run = visitor.dry_run().reviewed();
    let mut page = EditorPage { other_edits, ..EditorPage::new(&site, visitor, Some(current), entries)? };
    if !page.other_edits.is_empty() {
        return render_with(StatusCode::PRECONDITION_FAILED, &page);
    }
    let definition = match site.service.put_group(&dry_run, &name, body.clone()).await {
        Ok((edited, _)) => edited.group.definition,
        Err(error) => return page.refuse(error),
    };
    let impact = dry_run.impact().cloned().unwrap_or_default();
    let (request, version) = (
        request.confirmed_as(&impact.fingerprint()),
        fingerprint(&serde_json::json!([definition, impact.fingerprint()])),
    );
    if !impact.vms.is_empty() && page.entries.first("previewed") != version {
        page.preview = Some((impact, version));
        return render_with(StatusCode::OK, &page);
    }
    match site.service.put_group(&request, &name, body).await {
        Ok(_) => Ok(page.frame.redirect(&format!("groups/{name}"))),
        Err(Error::Stale(_)) => page.refuse(Error::Stale(
            "Nothing was saved, because the group changed just then. Save again.".into(),
        )),
        Err(error) => page.refuse(error),
    }
}
