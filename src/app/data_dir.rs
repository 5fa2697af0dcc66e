//! The data directory: its lock, its database and the first admin token.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use backon::{BlockingRetryable, ConstantBuilder};

use crate::{
    config::Config,
    model::{Installation, InstallationId, Move, Role, SecretHash, Token, spell},
    reconcile::pause_after_restore,
    service::new_secret,
    store::Store,
    system::clock,
};

pub(crate) const DATABASE: &str = "nodeherd.db";
pub(crate) const TOKEN_FILE: &str = "admin-token";

pub struct DataDir {
    path: PathBuf,
    pub store: Store,
    /// The kernel lets go of it however the process ends.
    _lock: Arc<File>,
}

fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().create(true).truncate(false).write(true).mode(0o600).open(path)
}

pub(crate) fn lock(path: &Path) -> anyhow::Result<File> {
    let unusable = || format!("data_dir: cannot use {}", path.display());
    DirBuilder::new().recursive(true).mode(0o700).create(path).with_context(unusable)?;
    let lock = open_private(&path.join("lock")).with_context(unusable)?;
    // A process that is killed while it starts a program leaves its lock to that child for a moment.
    let pauses = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(20);
    match (|| lock.try_lock()).retry(pauses).sleep(std::thread::sleep).call() {
        Err(TryLockError::WouldBlock) => {
            bail!("data_dir: another nodeherd is already using {}", path.display())
        }
        locked => locked.map(|()| lock).with_context(unusable),
    }
}

/// A database is never empty once it has been opened, so an empty one has lost its records.
pub(crate) fn check_not_emptied(data_dir: &Path) -> anyhow::Result<()> {
    let database = data_dir.join(DATABASE);
    ensure!(
        !database.metadata().is_ok_and(|file| file.len() == 0),
        "{} is empty, so its records are lost; put a backup in its place with `nodeherd restore`, or remove the \
         file to start a new installation and adopt the running machines",
        database.display()
    );
    Ok(())
}

/// Whether a service runs on it.
pub(crate) fn is_in_use(path: &Path) -> bool {
    File::open(path.join("lock"))
        .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Saving a record would erase what this release does not know of it.
pub(crate) async fn check_readable(store: &Store) -> anyhow::Result<()> {
    match store.read().await?.unknown_field().await? {
        Some(field) => bail!(
            "a later release has written `{field}`, which this one would erase; the data was left as it is"
        ),
        None => Ok(()),
    }
}

/// The SQLite file, which is made if there is none. The caller holds the lock.
pub(crate) async fn open_sqlite(path: &Path) -> anyhow::Result<Store> {
    let unusable = || format!("data_dir: cannot use {}", path.display());
    check_not_emptied(path)?;
    // SQLite would make it readable by all, and gives its other files this one's mode.
    open_private(&path.join(DATABASE)).with_context(unusable)?;
    let store = Store::open(&path.join(DATABASE)).await.with_context(unusable)?;
    check_readable(&store).await.with_context(unusable)?;
    Ok(store)
}

/// Old records would delete the machines that were launched since.
pub(crate) async fn check_not_moved(store: &Store) -> anyhow::Result<()> {
    let Some(Move { at, to }) = store.read().await?.moved().await? else { return Ok(()) };
    bail!(
        "`nodeherd migrate` moved this installation to {to}, at {at:.0}; `[database]` or NODEHERD_DATABASE_URL decides which store is used"
    )
}

/// Refuses a leftover SQLite file. A service on PostgreSQL would otherwise run beside the VMs that the SQLite file knows.
pub(crate) async fn check_none_left_behind(data_dir: &Path) -> anyhow::Result<()> {
    let file = data_dir.join(DATABASE);
    if !file.exists() {
        return Ok(());
    }
    let store = Store::open_read_only(&file).await.with_context(|| file.display().to_string())?;
    let is_in_use = async {
        let mut tx = store.read().await?;
        anyhow::Ok(tx.installation_id().await?.is_some() && tx.moved().await?.is_none())
    };
    let is_in_use = is_in_use.await;
    store.close().await;
    ensure!(
        !is_in_use.with_context(|| file.display().to_string())?,
        "{} has an installation; run `nodeherd migrate --to postgres`, or remove [database] and NODEHERD_DATABASE_URL \
         to stay with that file",
        file.display()
    );
    Ok(())
}

impl DataDir {
    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        let lock = Arc::new(lock(path)?);
        let store = open_sqlite(path).await?;
        check_not_moved(&store).await?;
        Self::of(path, lock, store)
    }

    pub async fn with_postgres(path: &Path, lock: Arc<File>, store: Store) -> anyhow::Result<Self> {
        check_readable(&store).await?;
        check_not_moved(&store).await?;
        Self::of(path, lock, store)
    }

    fn of(path: &Path, lock: Arc<File>, store: Store) -> anyhow::Result<Self> {
        Store::remove_unfinished_backups(path)
            .with_context(|| format!("data_dir: cannot use {}", path.display()))?;
        Ok(Self { path: path.into(), store, _lock: lock })
    }

    /// The database of a service, if it has one, without disturbing it.
    pub async fn peek(config: &Config) -> anyhow::Result<Option<Store>> {
        if let Some(database) = config.chosen_database()? {
            return database
                .peek()
                .await
                .map_err(|error| anyhow::anyhow!("{}: {}", database.location(), error.cause()));
        }
        let database = config.data_dir.join(DATABASE);
        if database.metadata().is_ok_and(|file| file.len() > 0) {
            Ok(Some(Store::open_read_only(&database).await?))
        } else {
            Ok(None)
        }
    }

    pub async fn installation(&self) -> anyhow::Result<Installation> {
        let mut tx = self.store.write().await?;
        if let Some(installation) = tx.installation().await? {
            return Ok(installation);
        }
        let id = match tx.backup_of().await? {
            Some(id) => pause_after_restore(&mut tx).await.map(|()| id)?,
            None => {
                let id = InstallationId::generate(rand::random());
                tracing::warn!("there was no database, so this is a new installation, {id}");
                id
            }
        };
        let installation = Installation::new(id, rand::random());
        tx.save_installation(&installation).await?;
        tx.commit().await?;
        Ok(installation)
    }

    /// The token in the token file, if that is still there. With no admin token stored, a new one is written first.
    pub async fn admin_token(&self) -> anyhow::Result<Option<String>> {
        let path = self.path.join(TOKEN_FILE);
        let mut tx = self.store.write().await?;
        if !tx
            .tokens("", u32::MAX)
            .await?
            .iter()
            .any(|token| token.role == Role::Admin && !token.has_expired(clock::now()))
        {
            let secret = new_secret();
            let token = Token::new(format!("admin-{}", spell(rand::random(), 4)), Role::Admin, clock::now());
            tx.add_token(&token, &SecretHash::of(&secret)).await?;
            let written = open_private(&path).and_then(|mut file| {
                file.set_len(0)?;
                writeln!(file, "{secret}")?;
                file.sync_all()
            });
            written.with_context(|| format!("cannot write {}", path.display()))?;
            tx.commit().await?;
            tracing::info!("wrote an admin token to {}", path.display());
        }
        Ok(fs::read_to_string(path).ok().map(|token| token.trim().to_owned()))
    }
}
