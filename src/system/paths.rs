//! Paths as people write them in the configuration.

use std::path::{Path, PathBuf};

/// `~` stands for the home folder, and a relative path starts at `folder`.
pub fn resolve(folder: &Path, path: PathBuf) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}
