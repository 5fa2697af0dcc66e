use std::{io::Write, time::Duration};

use anyhow::bail;

use super::client::{Client, Method};
use crate::{api::VmView, model::Phase};

const LOOK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// The VM's name.
    vm: String,
    /// Keep printing until the join has ended. If the join fails, so does this command.
    #[arg(long, short)]
    follow: bool,
}

pub async fn run(client: &Client, Arguments { vm, follow }: Arguments) -> anyhow::Result<()> {
    let mut shown = String::new();
    loop {
        // The state first, so that the last look at the log comes after the join's end.
        let state: VmView = client.get(&["vms", &vm]).await?;
        let log = client.text(client.request(Method::GET, &["vms", &vm, "log"])).await?;
        if write!(std::io::stdout(), "{}", crate::model::printable(unseen(&shown, &log)))
            .and_then(|()| std::io::stdout().flush())
            .is_err()
            || !follow
        {
            return Ok(());
        }
        shown = log;
        match (state.phase, state.failure) {
            (Phase::Pending | Phase::Launching | Phase::Booting | Phase::Joining, _) => {
                tokio::time::sleep(LOOK_INTERVAL).await
            }
            (Phase::Failed | Phase::Deleted, Some(failure)) => {
                bail!("{failure}\nWhat to do: {}", failure.hint)
            }
            _ => return Ok(()),
        }
    }
}

/// The service keeps only a log's end, so its start can move.
fn unseen<'a>(shown: &str, log: &'a str) -> &'a str {
    let last_shown = crate::model::tail(shown, 256);
    log.strip_prefix(shown).or_else(|| log.rsplit_once(last_shown).map(|(_, rest)| rest)).unwrap_or(log)
}
