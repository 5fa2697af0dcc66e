use actix_web::{get, web::Data};

use super::Site;
use crate::service::Result;

/// Whether the process answers
#[utoipa::path(tag = "service", responses((status = 200, description = "It does", body = String)))]
#[get("/healthz")]
pub async fn healthz() -> &'static str {
    "ok\n"
}

/// Whether the database answers
#[utoipa::path(tag = "service", responses((status = 200, description = "It does", body = String)))]
#[get("/readyz")]
pub async fn readyz(site: Data<Site>) -> Result<&'static str> {
    site.service.check_ready().await.map(|()| "ok\n")
}
