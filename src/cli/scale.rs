//! `nodeherd scale`.

use anyhow::Context;
use clap::Args;
use serde_json::json;

use super::{
    change::{ChangeFlags, change, dry_run_note},
    client::{Client, Method},
    output::{self, say},
};
use crate::api::GroupView;

#[derive(Args)]
pub struct Arguments {
    /// The group's name.
    group: String,
    /// The new target size, such as 3, or a change such as +2 or -1.
    #[arg(allow_negative_numbers = true)]
    size: String,
    #[command(flatten)]
    flags: ChangeFlags,
}

pub async fn run(client: &Client, Arguments { group, size, flags }: Arguments) -> anyhow::Result<()> {
    let number: i64 =
        size.parse().ok().with_context(|| format!("`{size}` is not a size; write 3, +2 or -1"))?;
    let watcher = flags.wait.start(client, flags.dry_run).await?;
    let mut request = client.request(Method::PUT, &["node-groups", &group, "size"]).query(&flags.urgency());
    let mut size_to_set = number;
    if size.starts_with(['+', '-']) {
        let status = client.get::<GroupView>(&["node-groups", &group]).await?.status;
        size_to_set = number.saturating_add(status.target_size.into());
        anyhow::ensure!(
            size_to_set >= 0,
            "the target is {}, so it cannot change by {size}",
            status.target_size
        );
        request = request.header("If-Match", status.generation);
    }
    let scaled: GroupView =
        change(client, request.json(&json!({"size": size_to_set})), flags.dry_run).await?;
    say(format!(
        "group {group}: target {}{}{}",
        scaled.status.target_size,
        dry_run_note(flags.dry_run),
        output::impact(&scaled.status.impact)
    ));
    watcher.until_settled(&[group]).await
}
