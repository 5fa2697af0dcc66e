//! The page that says what a change would do, and the rule that only that is done.

use actix_web::{HttpResponse, http::StatusCode};
use askama::Template;
use serde::Deserialize;

use super::{
    actions::Deed,
    frame::{Frame, render_with},
    visitor::{Posted, Visitor},
};
use crate::{
    display,
    http::Site,
    model::Urgency,
    service::{Error, Impact, Request, Result},
};

#[derive(Template)]
#[template(path = "dashboard/confirm.html")]
struct ConfirmPage<'a> {
    frame: Frame,
    deed: &'a Deed,
    impact: Impact,
    is_forced: bool,
    /// The visitor has confirmed something else.
    has_changed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Answer {
    force: bool,
    /// The fingerprint of the impact that the visitor was shown.
    confirmed: Option<String>,
    pub size: Option<u32>,
}

fn urgency(force: bool) -> Urgency {
    if force { Urgency::Forced } else { Urgency::Usual }
}

async fn foresee(site: &Site, deed: &Deed, visitor: &Visitor, force: bool) -> Result<Impact> {
    let request = Request { urgency: urgency(force), ..visitor.dry_run() }.reviewed();
    deed.apply(&site.service, &request).await?;
    Ok(request.impact().cloned().unwrap_or_default())
}

pub async fn ask(site: &Site, deed: Deed, visitor: Visitor) -> Result<HttpResponse> {
    let impact = match foresee(site, &deed, &visitor, false).await {
        Err(Error::WrongPhase(_)) if deed.may_need_force() => foresee(site, &deed, &visitor, true).await,
        impact => impact,
    }?;
    let page =
        ConfirmPage { frame: visitor.frame, deed: &deed, impact, is_forced: false, has_changed: false };
    render_with(StatusCode::OK, &page)
}

/// Does the deed if it takes nothing away, or if it would do just what was confirmed. Otherwise asks.
pub async fn carry_out(site: &Site, deed: Deed, posted: Posted<Answer>) -> Result<HttpResponse> {
    let Posted { visitor, form: Answer { force, confirmed, .. } } = posted;
    let impact = foresee(site, &deed, &visitor, force).await?;
    let has_changed = confirmed.is_some();
    if let Some(confirmed) = confirmed.or(deed.is_harmless(&impact).then(|| impact.fingerprint())) {
        let request = Request { urgency: urgency(force), ..visitor.request() }.confirmed_as(&confirmed);
        match deed.apply(&site.service, &request).await {
            Err(Error::Stale(_)) => {}
            done => return done.map(|()| visitor.frame.redirect(&deed.next_page())),
        }
    }
    let page = ConfirmPage { frame: visitor.frame, deed: &deed, impact, is_forced: force, has_changed };
    render_with(StatusCode::OK, &page)
}
