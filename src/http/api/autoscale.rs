//! Why pods wait, why nodes stay, and what a workload would need.

use actix_web::{
    HttpRequest, get, post,
    web::{Data, Json, Payload},
};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read};
use crate::{
    api::{Explanation, KeptNodeView, List, PendingPodView},
    http::{Site, hang_up, input, kept_nodes},
    service::Result,
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(explain).service(list_pending_pods).service(list_kept_nodes);
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct ExplainQuery {
    /// Add `debugInfo` to each refusal.
    verbose: Option<bool>,
    /// For the objects that name none. Default `default`.
    namespace: Option<String>,
}

/// Say which groups a workload fits, and how many nodes it would add
///
/// Takes a Pod, a workload with a pod template, or a `List` of them. Changes nothing.
#[utoipa::path(tag = "autoscaling", params(ExplainQuery),
    request_body(content((Object = "application/json"), (String = "application/yaml"))),
    responses((status = 200, description = "A verdict for every group, and a plan", body = Explanation)))]
#[post("/explain")]
async fn explain(
    site: Data<Site>,
    read: Read<ExplainQuery>,
    request: HttpRequest,
    payload: Payload,
) -> Result<Json<Explanation>> {
    let manifest = input::body(payload, input::MAX_MANIFEST_BYTES).await?;
    let namespace = read.query.namespace.filter(|name| !name.is_empty()).unwrap_or("default".into());
    let answer = site.autoscaler.explain(namespace, &manifest, read.query.verbose.unwrap_or(false));
    hang_up::unless_gone(&request, answer).await.map(Json)
}

/// List pending pods, with what is being done for each
#[utoipa::path(tag = "autoscaling", params(PageQuery),
    responses((status = 200, description = "By name", body = List<PendingPodView>)))]
#[get("/pending-pods")]
async fn list_pending_pods(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<PendingPodView>>> {
    let (paging, report) = (read.query.paging()?, site.autoscaler.report().await?);
    let all =
        report.pending.iter().flat_map(|answer| answer.pods.iter().map(move |pod| (&*pod.name, answer)));
    let mut pods: Vec<_> = all.filter(|(name, _)| *name > paging.after.as_str()).collect();
    pods.sort_by_key(|(name, _)| *name);
    Ok(Json(List::of(paging.cut(pods, |(name, _)| (*name).into()), |(name, answer)| PendingPodView {
        name: name.into(),
        reason: answer.outcome,
        message: answer.message.clone(),
    })))
}

/// List why nodes are kept
///
/// Every node of a `pendingPods` group, and every other whose removal is held up.
#[utoipa::path(tag = "autoscaling", params(PageQuery),
    responses((status = 200, description = "By name", body = List<KeptNodeView>)))]
#[get("/kept-nodes")]
async fn list_kept_nodes(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<KeptNodeView>>> {
    let (paging, report) = (read.query.paging()?, site.autoscaler.report().await?);
    let mut nodes = kept_nodes::list(&site, &report).await?;
    nodes.retain(|(node, _)| node.name.as_str() > paging.after.as_str());
    Ok(Json(List::of(paging.cut(nodes, |(node, _)| node.name.to_string()), |(node, _)| node)))
}
