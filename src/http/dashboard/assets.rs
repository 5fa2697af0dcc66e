//! The files in `static/`, compiled in.

use std::sync::LazyLock;

use actix_web::{HttpResponse, get, http::header, web::Path};
use sha2::{Digest, Sha256};

use crate::service::{Error, Result};

macro_rules! asset {
    ($name:literal, $kind:literal) => {
        ($name, $kind, include_str!(concat!("../../../static/", $name)))
    };
}

const ASSETS: [(&str, &str, &str); 10] = [
    asset!("zone-order.js", "text/javascript; charset=utf-8"),
    asset!("once.js", "text/javascript; charset=utf-8"),
    asset!("reference.js", "text/javascript; charset=utf-8"),
    asset!("reference.css", "text/css; charset=utf-8"),
    asset!("draft.js", "text/javascript; charset=utf-8"),
    asset!("live.js", "text/javascript; charset=utf-8"),
    asset!("idiomorph-ext.min.js", "text/javascript; charset=utf-8"),
    asset!("style.css", "text/css; charset=utf-8"),
    asset!("htmx.min.js", "text/javascript; charset=utf-8"),
    asset!("icon.svg", "image/svg+xml"),
];

/// Part of each asset's URL, so that browsers can keep assets for good.
pub static VERSION: LazyLock<String> = LazyLock::new(|| {
    let hash = ASSETS.iter().fold(Sha256::new(), |hash, (.., content)| hash.chain_update(content));
    hex::encode(&hash.finalize()[..6])
});

#[get("/static/{name}")]
pub async fn asset(name: Path<String>) -> Result<HttpResponse> {
    let (_, kind, content) =
        ASSETS.into_iter().find(|(known, ..)| *known == *name).ok_or(Error::RouteNotFound)?;
    Ok(HttpResponse::Ok()
        .content_type(kind)
        .insert_header((header::CACHE_CONTROL, "max-age=31536000, immutable"))
        .body(content))
}
