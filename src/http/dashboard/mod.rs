//! The dashboard, rendered on the server. All of its links are relative, so it works under any path of a proxy.

mod assets;
mod frame;
mod group;
mod overview;
mod sign_in;
mod visitor;
mod vm;
mod words;

use actix_web::{middleware::from_fn, web};

pub(super) fn routes(config: &mut web::ServiceConfig) {
    config.service(assets::asset).service(
        web::scope("")
            .wrap(from_fn(frame::errors_as_pages))
            .configure(sign_in::routes)
            .configure(overview::routes)
            .configure(group::routes)
            .configure(vm::routes),
    );
}
