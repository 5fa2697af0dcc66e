//! Creating and editing a group.

use std::sync::Arc;

use actix_web::{
    HttpResponse, ResponseError, get,
    http::StatusCode,
    post,
    web::{Data, Path, ServiceConfig},
};
use askama::Template;

use super::{
    faults,
    form::{Entries, Field, Kind, OtherEdit, SECTIONS, STARTING_SIZE, ZONE_SEQUENCE, fields},
    frame::{Frame, render, render_with},
    starts::NextStarts,
    visitor::{Posted, Visitor},
};
use crate::{
    display,
    http::{Site, dashboard::markup},
    model::{Catalog, Definition, Fault, FaultType, Faults, Group, GroupName, Role, ZoneName, fingerprint},
    service::{Error, Generations, IdempotencyKey, Impact, Request, Result},
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(show_new).service(create).service(show_edit).service(save).service(preview_starts);
}

#[derive(Template)]
#[template(path = "dashboard/editor.html")]
struct EditorPage {
    frame: Frame,
    catalog: Arc<Catalog>,
    current: Option<Definition>,
    entries: Entries,
    faults: Vec<Fault>,
    refusal: Option<String>,
    other_edits: Vec<OtherEdit>,
    /// What saving would take away, and the fingerprint of that and of the definition.
    preview: Option<(Impact, String)>,
}

impl EditorPage {
    fn new(site: &Site, visitor: Visitor, current: Option<Definition>, mut entries: Entries) -> Result<Self> {
        visitor.needs(Role::Admin)?;
        let kept_zones = current.as_ref().map(|current| &current.zones[..]).unwrap_or_default();
        entries.order_zones(kept_zones);
        Ok(Self {
            frame: visitor.frame,
            catalog: site.service.catalog(),
            faults: faults::of_entries(&entries, kept_zones),
            current,
            entries,
            refusal: None,
            other_edits: Vec::new(),
            preview: None,
        })
    }

    fn version(&self) -> String {
        self.current.as_ref().map(|current| Entries::of(current).version()).unwrap_or_default()
    }

    /// Tells this form from another that is filled in alike.
    fn nonce(&self) -> String {
        hex::encode(rand::random::<[u8; 16]>())
    }

    /// The fields of a section, and those that go with them.
    fn shown(&self, fields: &'static [Field]) -> Vec<&'static Field> {
        let has_a_choice = self.catalog.zones.len() > 1;
        let companion = |field: &Field| match field.key {
            "maxSize" if self.current.is_none() => Some(&STARTING_SIZE),
            "zoneOrder" if has_a_choice => Some(&ZONE_SEQUENCE),
            _ => None,
        };
        fields.iter().flat_map(|field| [Some(field), companion(field)]).flatten().collect()
    }

    fn faulty_fields(&self) -> Vec<&'static Field> {
        let all = SECTIONS.iter().flat_map(|(_, fields)| self.shown(fields));
        all.filter(|field| self.faults.iter().any(|fault| field.owns(fault))).collect()
    }

    /// Those that no field would show.
    fn other_faults(&self) -> Vec<&Fault> {
        let fields = self.faulty_fields();
        self.faults.iter().filter(|fault| !fields.iter().any(|field| field.owns(fault))).collect()
    }

    fn faults_of(&self, field: &Field) -> Vec<String> {
        let own = self.faults.iter().filter(|fault| field.owns(fault));
        own.map(|fault| faults::in_words(field, fault, &self.entries)).collect()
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

    fn next_starts(&self, field: &'static Field) -> NextStarts {
        NextStarts::of(field, &self.entries)
    }

    fn has_zone(&self, zone: &ZoneName) -> bool {
        self.entries.all("zones").any(|chosen| chosen == zone.as_str())
    }

    /// Shows the form again with what was typed.
    fn refuse(mut self, error: Error) -> Result<HttpResponse> {
        let status = error.status_code();
        let size_fault = |detail| Faults::one(STARTING_SIZE.key, FaultType::Invalid, detail);
        let Faults(mut found) = match error {
            Error::Invalid(faults) => faults,
            Error::NodeGroupExists(_) => Faults::one("name", FaultType::Invalid, error.to_string()),
            Error::SizeTooLarge { max, .. } => size_fault(format!("must be at most maxSize, which is {max}")),
            Error::MinSizeReached { min, .. } => {
                size_fault(format!("must be at least minSize, which is {min}"))
            }
            Error::Internal(_) => return Err(error),
            error => {
                self.refusal = Some(error.to_string());
                Faults::default()
            }
        };
        // Where the form has found a fault itself, the service only says it again.
        found.retain(|fault| self.faults.iter().all(|known| known.field != fault.field));
        self.faults.extend(found);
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
    render(&EditorPage::new(&site, visitor, None, Entries::of(&starting_point(&site.service.catalog())))?)
}

#[post("/new-group")]
async fn create(site: Data<Site>, posted: Posted<Entries>) -> Result<HttpResponse> {
    let request = posted.visitor.request();
    let page = EditorPage::new(&site, posted.visitor, None, posted.form)?;
    let body = page.entries.applied_to(&starting_point(&site.service.catalog()));
    let (size, nonce) =
        (page.entries.first(STARTING_SIZE.key).trim().parse().ok(), page.entries.first("nonce"));
    // A double click sends the form twice, and both times lead to the new group.
    let sent = fingerprint(&serde_json::json!([nonce, body, size]));
    let key = IdempotencyKey { key: format!("form-{sent}"), request_hash: sent };
    let dry_run = !page.faults.is_empty();
    let request = Request { dry_run, idempotency: (!nonce.is_empty()).then_some(key), ..request };
    match site.service.create_group_at(&request, body, size).await {
        Ok(_) if dry_run => render_with(StatusCode::UNPROCESSABLE_ENTITY, &page),
        Ok(group) => Ok(page.frame.redirect(&format!("groups/{}", group.name()))),
        Err(error) => page.refuse(error),
    }
}

/// For the field `key`, as it is being typed.
#[post("/next-starts/{key}")]
async fn preview_starts(key: Path<String>, posted: Posted<Entries>) -> Result<HttpResponse> {
    let field = fields().find(|field| field.is_timed() && field.key == *key).ok_or(Error::RouteNotFound)?;
    render(&NextStarts::of(field, &posted.form))
}

#[get("/groups/{name}/edit")]
async fn show_edit(site: Data<Site>, name: Path<GroupName>, visitor: Visitor) -> Result<HttpResponse> {
    let group = site.service.group(&name).await?;
    group.check_editable()?;
    let entries = Entries::of(&group.definition);
    render(&EditorPage::new(&site, visitor, Some(group.definition), entries)?)
}

#[post("/groups/{name}/edit")]
async fn save(site: Data<Site>, name: Path<GroupName>, posted: Posted<Entries>) -> Result<HttpResponse> {
    let Posted { visitor, form: entries } = posted;
    let Group { definition: current, generation, .. } = site.service.group(&name).await?;
    let request = Request { if_generation: Some(Generations::OneOf(vec![generation])), ..visitor.request() };
    let dry_run = visitor.dry_run().reviewed();
    let mut page = EditorPage::new(&site, visitor, Some(current.clone()), entries)?;
    page.other_edits = page.entries.catch_up(&current);
    let body = page.entries.applied_to(&current);
    if !page.other_edits.is_empty() {
        return render_with(StatusCode::PRECONDITION_FAILED, &page);
    }
    let definition = match site.service.put_group(&dry_run, &name, body.clone()).await {
        Ok(_) if !page.faults.is_empty() => return render_with(StatusCode::UNPROCESSABLE_ENTITY, &page),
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
    let done = page.frame.redirect(&format!("groups/{name}"));
    match site.service.put_group(&request, &name, body).await {
        Ok(_) => Ok(done),
        // The first of two clicks has saved it.
        Err(Error::Stale(_)) if site.service.group(&name).await?.definition == definition => Ok(done),
        Err(Error::Stale(_)) => page.refuse(Error::Stale(
            "Nothing was saved, because the group changed just then. Save again.".into(),
        )),
        Err(error) => page.refuse(error),
    }
}
