use std::sync::Arc;

use actix_web::{HttpResponse, ResponseError, get, http::StatusCode, post, web::Data};
use askama::Template;
use serde::Deserialize;

use super::{
    frame::{Frame, render_with},
    visitor::{Posted, Visitor},
    words::{self, Tone},
};
use crate::{
    autoscale::{Explanation, NodeNote, Report},
    http::Site,
    service::{Error, Result},
};

const ROWS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "dashboard/explain.html")]
struct ExplainPage {
    frame: Frame,
    report: Result<Arc<Report>>,
    observe_only: bool,
    manifest: String,
    answer: Option<Result<Explanation>>,
}

#[derive(Deserialize)]
pub struct Question {
    manifest: String,
}

/// Those that are about to go, then the emptiest.
fn most_telling(report: &Report) -> Vec<&NodeNote> {
    let mut nodes: Vec<_> = report.nodes.iter().collect();
    nodes.sort_by(|a, b| {
        b.keep.is_unneeded().cmp(&a.keep.is_unneeded()).then(a.utilization.total_cmp(&b.utilization))
    });
    nodes.truncate(ROWS_SHOWN);
    nodes
}

async fn page(
    site: &Site,
    frame: Frame,
    manifest: String,
    answer: Option<Result<Explanation>>,
) -> Result<HttpResponse> {
    let status =
        answer.iter().find_map(|answer| answer.as_ref().err()).map_or(StatusCode::OK, Error::status_code);
    let observe_only = site.service.catalog().autoscale.observe_only;
    render_with(
        status,
        &ExplainPage { frame, report: site.autoscaler.report().await, observe_only, manifest, answer },
    )
}

#[get("/explain")]
pub async fn show(site: Data<Site>, visitor: Visitor) -> Result<HttpResponse> {
    page(&site, visitor.frame, String::new(), None).await
}

#[post("/explain")]
pub async fn ask(site: Data<Site>, Posted { visitor, form }: Posted<Question>) -> Result<HttpResponse> {
    let answer = site.autoscaler.explain(form.manifest.as_bytes(), true).await;
    page(&site, visitor.frame, form.manifest, Some(answer)).await
}
