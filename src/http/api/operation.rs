//! Health, metrics, backups and reloads.

use actix_web::{
    HttpResponse,
    body::SizedStream,
    get, post,
    web::{Data, Json},
};
use tokio_util::io::ReaderStream;

use super::extract::{Read, Write, WriteQuery};
use crate::{
    api::Reloaded,
    http::Site,
    service::{Error, Result},
    telemetry::metrics,
};

/// Whether the process answers
#[utoipa::path(tag = "service", responses((status = 200, description = "It does", body = String)))]
#[get("/healthz")]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the database can be written and the cluster answers
#[utoipa::path(tag = "service", responses((status = 200, description = "Both hold", body = String)))]
#[get("/readyz")]
pub async fn readyz(site: Data<Site>) -> Result<&'static str> {
    site.service.check_ready().await.map(|()| "ok\n")
}

/// Metrics for Prometheus
#[utoipa::path(tag = "service", responses((status = 200, description = "As text", body = String, content_type = "application/openmetrics-text")))]
#[get("/metrics")]
pub async fn get_metrics(site: Data<Site>, _read: Read) -> Result<HttpResponse> {
    let (mut gauges, report) =
        (site.service.gauges().await?, site.autoscaler.last_report().unwrap_or_default());
    for (note, load) in report.nodes.iter().filter_map(|note| Some((note, report.loads.get(&note.vm)?))) {
        let group = [("group", note.group.as_str())];
        gauges.add("group_requested_cpus", group, load.requested_cpus);
        gauges.add("group_requested_memory_bytes", group, load.requested_memory.0 as f64);
    }
    let text = gauges.encode().map_err(|error| Error::Internal(error.to_string()))?;
    Ok(HttpResponse::Ok().content_type(metrics::CONTENT_TYPE).body(text))
}

/// Download a backup (admin)
#[utoipa::path(tag = "service", responses((status = 200, description = "For `nodeherd restore`", content_type = "application/octet-stream")))]
#[get("/backup")]
pub async fn get_backup(site: Data<Site>, read: Read) -> Result<HttpResponse> {
    let (file, size) = site.service.back_up(&read.caller, &site.scratch_dir).await?;
    let body =
        SizedStream::new(size, ReaderStream::with_capacity(tokio::fs::File::from_std(file), 256 * 1024));
    Ok(HttpResponse::Ok().content_type("application/octet-stream").body(body))
}

/// Delete orphaned machines again, after a restore (admin)
#[utoipa::path(tag = "service", params(WriteQuery), responses((status = 204, description = "The sweep is on")))]
#[post("/cluster/resume-sweep")]
pub async fn resume_sweep(site: Data<Site>, write: Write) -> Result<HttpResponse> {
    site.service.resume_sweep(write.without_body()?).await?;
    Ok(HttpResponse::NoContent().finish())
}

/// Read the configuration file again (admin)
///
/// A faulty file, or one that would strand VMs, gets 422 and changes nothing.
#[utoipa::path(tag = "service", params(WriteQuery), responses((status = 200, description = "It is in force", body = Reloaded)))]
#[post("/config/reload")]
pub async fn reload_config(site: Data<Site>, write: Write) -> Result<Json<Reloaded>> {
    Ok(Json(site.service.reload(write.without_body()?).await?))
}
