//! The folder of downloaded images. A file there is named by its checksum, and appears only once it has been checked.

mod download;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

pub(crate) use download::{check_source, download};

use crate::{
    model::{Checksum, ImageBuild},
    provider::ImageFile,
};

/// How long a build that nothing needs is kept, in case a group comes back.
pub(crate) const KEPT_UNUSED: Duration = Duration::from_hours(24);
const PARTIAL: &str = "partial-";

fn path_of(cache: &Path, checksum: &Checksum) -> PathBuf {
    cache.join(checksum.hex())
}

pub(crate) fn file_of(cache: &Path, build: &ImageBuild) -> ImageFile {
    ImageFile { path: path_of(cache, &build.checksum), build: build.clone() }
}

/// LabelsAndTaints the build as needed, and tells whether its file is still there.
pub(crate) fn touch(cache: &Path, build: &ImageBuild) -> bool {
    match File::open(path_of(cache, &build.checksum)) {
        Ok(file) => {
            file.set_modified(SystemTime::now()).ok();
            file.metadata().is_ok_and(|found| found.len() == build.size.0)
        }
        Err(error) => error.kind() != io::ErrorKind::NotFound,
    }
}

/// Removes the builds that nobody has touched for long, and the downloads of a process that was killed.
pub(crate) fn clean(cache: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cache).into_iter().flatten() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_stale = match Checksum::parse(&name) {
            Some(_) => entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_UNUSED),
            None => name.starts_with(PARTIAL) && File::open(entry.path())?.try_lock().is_ok(),
        };
        if is_stale {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
