//! Tells open pages that something has changed. They fetch themselves anew.

use std::time::Duration;

use actix_web::{
    HttpResponse, get,
    web::{Bytes, Data},
};
use futures_util::{StreamExt, stream};

use super::visitor::Visitor;
use crate::{
    http::Site,
    service::{Error, Result},
};

/// Keeps ages and pod lists fresh, and lets a page notice a dead connection.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// A burst of changes is one message.
const SHORTEST_GAP: Duration = Duration::from_millis(50);

#[get("/live")]
pub async fn changes(site: Data<Site>, _visitor: Visitor) -> Result<HttpResponse> {
    let next = async |(mut changes, slot): (tokio::sync::watch::Receiver<u64>, _)| {
        tokio::time::sleep(SHORTEST_GAP).await;
        tokio::time::timeout(HEARTBEAT, changes.changed()).await.ok();
        Some(("data: change\n\n", (changes, slot)))
    };
    let messages = stream::iter(["retry: 1000\ndata: hello\n\n"])
        .chain(stream::unfold((site.service.watch_changes(), site.limits.open_stream()?), next));
    let body = messages
        .take_until(site.stop.clone().cancelled_owned())
        .map(|message| Ok::<_, Error>(Bytes::from(message)));
    Ok(HttpResponse::Ok()
        .content_type("text/event-stream")
        .insert_header(("X-Accel-Buffering", "no"))
        .streaming(body))
}
