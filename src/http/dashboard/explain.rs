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
    autoscale::{Explanation, Report},
    http::{Site, api::views::KeptNodeView, kept_nodes},
    service::{Error, Result},
};

const ROWS_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "dashboard/explain.html")]
struct ExplainPage {
    frame: Frame,
    report: Result<Arc<Report>>,
    /// Each with whether it is about to go. Those come first, then the emptiest.
    nodes: Vec<(KeptNodeView, bool)>,
    observe_only: bool,
    manifest: String,
    answer: Option<Result<Explanation>>,
}

#[derive(Deserialize)]
pub struct Question {
    manifest: String,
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
    let report = site.autoscaler.report().await;
    let mut nodes = match &report {
        Ok(report) => kept_nodes::list(site, report).await?,
        Err(_) => Vec::new(),
    };
    nodes.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.utilization.total_cmp(&b.0.utilization)));
    render_with(status, &ExplainPage { frame, report, nodes, observe_only, manifest, answer })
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
