//! What the commands that change something share: their flags, and the dry run that comes first.

use anyhow::Context;
use clap::Args;
use serde::de::DeserializeOwned;

use super::{client::Client, wait};

#[derive(Args)]
pub struct ChangeFlags {
    /// Say what would happen, and change nothing.
    #[arg(long)]
    pub dry_run: bool,
    /// Skip whatever blocks a drain, such as a PodDisruptionBudget or data on the node. It needs an admin's token.
    #[arg(long)]
    pub force: bool,
    /// How long to wait for pods that must finish, in place of the group's `drain.deadline`. `0s` waits for none.
    #[arg(long, value_name = "DURATION", conflicts_with = "force")]
    pub drain_deadline: Option<String>,
    #[command(flatten)]
    pub wait: wait::Arguments,
}

impl ChangeFlags {
    /// The query parameters that say how long the drains may take.
    pub fn urgency(&self) -> Vec<(&'static str, &str)> {
        let deadline = self.drain_deadline.as_deref().map(|deadline| ("drainDeadline", deadline));
        self.force.then_some(("force", "true")).into_iter().chain(deadline).collect()
    }
}

/// Gives the reply to a dry run, which alone tells the impact. Then makes the change, unless it is only to be tried.
pub async fn change<T: DeserializeOwned>(
    client: &Client,
    request: reqwest::RequestBuilder,
    dry_run: bool,
) -> anyhow::Result<T> {
    let trial = request.try_clone().context("the request cannot be repeated")?;
    let foreseen = client.send(trial.query(&[("dryRun", true)])).await?;
    if !dry_run {
        client.respond(request).await?;
    }
    Ok(foreseen)
}

pub fn dry_run_note(dry_run: bool) -> &'static str {
    if dry_run { " (dry run)" } else { "" }
}
