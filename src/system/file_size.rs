//! The limit on the size of files that the process may write.

use std::{io, time::Duration};

use tokio::signal::unix::{Signal, SignalKind, signal};

/// While this lives, a write past the limit on a file's size fails, where it would otherwise end the process.
pub struct FileSizeLimit(Signal);

impl FileSizeLimit {
    pub const REACHED: &str = "a file has reached this process's size limit (`ulimit -f`, LimitFSIZE)";

    pub fn watch() -> io::Result<Self> {
        signal(SignalKind::from_raw(nix::libc::SIGXFSZ)).map(Self)
    }

    pub async fn was_reached(&mut self) -> bool {
        tokio::time::timeout(Duration::from_millis(20), self.0.recv()).await.is_ok()
    }

    pub(crate) async fn report(mut self) -> anyhow::Result<()> {
        loop {
            self.0.recv().await;
            tracing::error!("{}", Self::REACHED);
            // The file may be the log.
            tokio::time::sleep(Duration::from_mins(1)).await;
        }
    }
}
