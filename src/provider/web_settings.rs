//! Reads the keys that the providers with a web API have in common.

use std::{fs, path::PathBuf};

use serde::Deserialize;
use url::Url;

use super::ZoneReader;

#[derive(Deserialize)]
#[cfg_attr(test, derive(serde::Serialize))]
#[serde(untagged, expecting = "expected text in quotes, or a list of such")]
pub enum Texts {
    One(String),
    Many(Vec<String>),
}

impl Default for Texts {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}

impl Texts {
    pub fn into_vec(self) -> Vec<String> {
        match self {
            Self::One(text) => vec![text],
            Self::Many(texts) => texts,
        }
    }
}

/// Safe within a path and within Proxmox's `a=b,c=d` values.
pub fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

pub fn read_token(file: Option<PathBuf>, variable: Option<String>, zone: &mut ZoneReader) -> Option<String> {
    let (field, text) = match (file, variable) {
        // Neither is shown, because people put the token itself there.
        (Some(path), None) => (
            "token_file",
            fs::read_to_string(zone.path(path))
                .map_err(|error| format!("must name a UTF-8 file that can be read: {error}")),
        ),
        (None, Some(name)) => (
            "token_env",
            std::env::var(name).map_err(|_| "must name an environment variable that is set".into()),
        ),
        _ => ("token_file", Err("set either this or `token_env`".into())),
    };
    zone.check(field, text.and_then(|text| bare_token(&text)))
}

fn bare_token(text: &str) -> Result<String, String> {
    let token = text.trim_start_matches('\u{feff}').trim();
    if token.is_empty() {
        return Err("is empty".into());
    }
    if !token.chars().all(|c| c.is_ascii_graphic() && !"\"'".contains(c)) {
        return Err("must hold the token alone, on one line and without quotes".into());
    }
    Ok(token.into())
}

/// Whatever path was pasted with it is dropped.
pub fn api_url(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).ok().filter(|url| url.username().is_empty());
    // The token may travel unencrypted only to this literal address. A name such as `localhost` can resolve elsewhere.
    let is_private = |url: &Url| {
        url.scheme() == "https" || (url.scheme() == "http" && url.host_str() == Some("127.0.0.1"))
    };
    url.filter(is_private)
        .and_then(|url| url.join("/").ok())
        .ok_or("must be an https URL, such as \"https://pve1:8006\"".into())
}
