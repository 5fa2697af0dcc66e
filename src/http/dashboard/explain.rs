use std::sync::Arc;

use actix_web::{HttpRequest, HttpResponse, ResponseError, get, http::StatusCode, post, web::Data};
use askama::Template;
use serde::Deserialize;

use super::{
    answers::{Answer, Answers},
    frame::{Frame, render_with},
    markup::Tone,
    visitor::{Posted, Visitor},
};
use crate::{
    api::Explanation,
    api::KeptNodeView,
    autoscale::Report,
    display,
    http::{Site, dashboard::markup, hang_up, input, kept_nodes},
    service::{Error, Result},
};

const ROWS_SHOWN: usize = 100;
/// A form's encoding makes three bytes of a sign, and six of a line end.
const MAX_FORM_BYTES: usize = 3 * input::MAX_MANIFEST_BYTES + input::MAX_BODY_BYTES;

#[derive(Template)]
#[template(path = "dashboard/explain.html")]
struct ExplainPage<'a> {
    frame: Frame,
    report: Result<Arc<Report>>,
    /// Each with whether it is about to go. Those come first, then the emptiest.
    nodes: Vec<(KeptNodeView, bool)>,
    observe_only: bool,
    manifest: &'a str,
    answer: Option<&'a Result<Explanation>>,
    /// The address is of an answer that is no longer kept.
    is_forgotten: bool,
}

#[derive(Deserialize)]
pub struct Question {
    manifest: String,
}

#[derive(Deserialize)]
struct Query {
    answer: Option<String>,
}

async fn page(site: &Site, frame: Frame, asked: Option<&Answer>, is_forgotten: bool) -> Result<HttpResponse> {
    let (manifest, answer) = asked.map_or(("", None), |asked| (&asked.manifest, Some(&asked.outcome)));
    let status = answer.and_then(|answer| answer.as_ref().err()).map_or(StatusCode::OK, Error::status_code);
    let observe_only = site.service.catalog().autoscale.observe_only;
    let report = site.autoscaler.report().await;
    let mut nodes = match &report {
        Ok(report) => kept_nodes::list(site, report).await?,
        Err(_) => Vec::new(),
    };
    nodes.sort_by(|a, b| b.1.cmp(&a.1).then(a.0.utilization.total_cmp(&b.0.utilization)));
    render_with(status, &ExplainPage { frame, report, nodes, observe_only, manifest, answer, is_forgotten })
}

#[get("/explain")]
pub async fn show(
    site: Data<Site>,
    answers: Data<Answers>,
    request: HttpRequest,
    visitor: Visitor,
) -> Result<HttpResponse> {
    let Query { answer: id } = input::url_encoded(request.query_string().as_bytes())?;
    let answer = id.as_ref().and_then(|id| answers.find(&visitor.caller, id));
    page(&site, visitor.frame, answer.as_deref(), id.is_some() && answer.is_none()).await
}

#[post("/explain")]
pub async fn ask(
    site: Data<Site>,
    answers: Data<Answers>,
    request: HttpRequest,
    Posted { visitor, form }: Posted<Question, MAX_FORM_BYTES>,
) -> Result<HttpResponse> {
    // A browser has made each line end two bytes.
    let manifest = form.manifest.replace("\r\n", "\n");
    if manifest.len() > input::MAX_MANIFEST_BYTES {
        return Err(Error::TooLarge(input::MAX_MANIFEST_BYTES));
    }
    let outcome =
        hang_up::unless_gone(&request, site.autoscaler.explain("default".into(), manifest.as_bytes(), true))
            .await;
    let answer = Answer { manifest, outcome };
    // A script has no Back button, and may follow no redirect.
    if input::bearer_token(&request).is_some() {
        return page(&site, visitor.frame, Some(&answer), false).await;
    }
    Ok(visitor.frame.redirect(&format!("explain?answer={}", answers.keep(&visitor.caller, answer))))
}
