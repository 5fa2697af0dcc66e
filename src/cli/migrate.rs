//! `nodeherd migrate`.

use anyhow::{Context, anyhow, bail, ensure};

use crate::{
    app::data_dir::{DATABASE, check_readable, lock, open_sqlite},
    cli::output::say,
    config::Config,
    model::{Event, EventReason, Move},
    store::{Candidate, Postgres, Store, StoreError},
    system::clock,
};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Place {
    Postgres,
    Sqlite,
}

/// Leads, so that no service can until the store is closed.
pub(super) async fn open_alone(database: Postgres, command: &str) -> anyhow::Result<Store> {
    let location = database.location();
    let unusable = |error: StoreError| anyhow!("cannot use the database at {location}: {}", error.cause());
    let mut candidate = Candidate::new(database, command.into());
    if let Some(leader) = candidate.try_lock().await.map_err(unusable)? {
        bail!("another nodeherd, {leader}, is using the database; stop it and every standby first");
    }
    candidate.take_over().await.map_err(unusable)
}

pub(super) async fn run(config: &Config, to: Place) -> anyhow::Result<()> {
    let database = config.chosen_database()?.context("set `[database] url_file` or NODEHERD_DATABASE_URL")?;
    let _lock = lock(&config.data_dir)?;
    let file = config.data_dir.join(DATABASE);
    ensure!(to == Place::Sqlite || file.exists(), "there is no {} to move", file.display());
    let host = nix::unistd::gethostname().unwrap_or_default();
    let destination = match to {
        Place::Postgres => format!("PostgreSQL at {}", database.location()),
        Place::Sqlite => format!("SQLite at {}:{}", host.display(), file.display()),
    };
    let postgres = open_alone(database, "nodeherd migrate").await?;
    let moved = async {
        let sqlite = open_sqlite(&config.data_dir).await?;
        let (source, target) =
            if to == Place::Postgres { (&sqlite, &postgres) } else { (&postgres, &sqlite) };
        let moved = copy(source, target, destination).await;
        sqlite.close().await;
        moved
    };
    let moved = moved.await;
    postgres.close().await;
    say(moved?);
    say(match to {
        Place::Postgres => "Start nodeherd with this configuration.",
        Place::Sqlite => "Remove [database] and NODEHERD_DATABASE_URL, and start only this nodeherd.",
    });
    Ok(())
}

/// The source is marked before the target is committed. So after a crash neither starts, and a second run finishes it.
async fn copy(source: &Store, target: &Store, to: String) -> anyhow::Result<String> {
    check_readable(source).await?;
    let mut from = source.write().await?;
    let mut into = target.write().await?;
    let now = clock::now();
    let id = from.installation_id().await?.context("there is no installation to move")?;
    let is_same = into.installation_id().await?.as_ref() == Some(&id);
    let out_of_date = |last: Move| {
        anyhow::anyhow!("these records are out of date: the installation was moved to {}", last.to)
    };
    match (from.moved().await?, into.moved().await?) {
        (Some(_), None) if is_same => return Ok(format!("Installation {id} is in {to} already.")),
        (Some(gone), Some(back)) if back.at > gone.at => return Err(out_of_date(back)),
        (Some(gone), _) if gone.to != to => return Err(out_of_date(gone)),
        (_, None) => ensure!(
            into.group_names().await?.is_empty(),
            "{to} has an installation with groups, and nothing was changed; move it away first"
        ),
        _ => {}
    }
    let records = into.replace_with(&mut from).await.context("nothing was changed")?;
    into.set_moved(None).await?;
    into.add_events(&[Event::new(now, EventReason::Migrated, format!("the installation was moved to {to}"))])
        .await?;
    from.set_moved(Some(Move { at: now, to: to.clone() })).await?;
    from.commit().await?;
    into.commit().await.context("run this command again to finish")?;
    Ok(format!("Moved installation {id} to {to}: {records} records, each read back and compared."))
}
