//! The `[images.NAME]` tables.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use url::Url;

use super::Reader;
use crate::model::{Checksum, Expected, FaultType::*, ImageSettings, ImageSource, check_label_value};

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(deny_unknown_fields)]
pub(crate) struct ImageTable {
    /// An http or https URL, or the path of a file on nodeherd's host. It must be a qcow2 image or a raw disk.
    url: String,
    /// The file's SHA-256. Set either this or `checksums`.
    sha256: Option<String>,
    /// The URL or path of the publisher's list of SHA-256 or SHA-512 sums. It is read at each download. With `"none"`, the
    /// download is not checked.
    checksums: Option<String>,
}

impl Reader {
    pub(super) fn images(&mut self, tables: BTreeMap<String, ImageTable>, data_dir: &Path) -> ImageSettings {
        let read = |(name, table): (String, ImageTable)| Some((name.clone(), self.image(&name, table)?));
        ImageSettings {
            configured: tables.into_iter().filter_map(read).collect(),
            cache: data_dir.join("images"),
            borrows_cache: false,
        }
    }

    fn image(&mut self, name: &str, table: ImageTable) -> Option<ImageSource> {
        let key = format!("images.{name}");
        let checked = if name.is_empty() { Err("must not be empty".into()) } else { check_label_value(name) };
        self.faults.check(&key, checked.map_err(|rule| format!("the name {rule}")));
        let url = self.faults.check(&format!("{key}.url"), self.url_or_path(&table.url));
        let expected = match (table.sha256.as_deref().map(str::trim), table.checksums.as_deref()) {
            (Some(sum), None) => {
                // As a registry or sha256sum prints it.
                let sum =
                    sum.trim_start_matches("sha256:").split_whitespace().next().and_then(Checksum::parse);
                let sum = sum.filter(|sum| sum.algorithm() == "sha256").ok_or("must be 64 hex digits".into());
                self.faults.check(&format!("{key}.sha256"), sum).map(Expected::Checksum)
            }
            (None, Some("none")) => Some(Expected::Nothing),
            (None, Some(list)) => {
                self.faults.check(&format!("{key}.checksums"), self.url_or_path(list)).map(Expected::Listed)
            }
            _ => {
                self.faults.add(&format!("{key}.sha256"), Required, "set either this or `checksums`");
                None
            }
        };
        Some(ImageSource { url: url?, expected: expected? })
    }

    fn url_or_path(&self, text: &str) -> Result<Url, String> {
        let url = match text.trim() {
            "" => None,
            url if url.contains("://") => Url::parse(url).ok(),
            path => std::path::absolute(self.path(path.into()))
                .ok()
                .and_then(|path| Url::from_file_path(path).ok()),
        };
        url.filter(|url| matches!(url.scheme(), "http" | "https" | "file"))
            .ok_or("must be an http or https URL, or a file's path".into())
    }
}
