//! The `[oidc]` table.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use openidconnect::{ClientSecret, IssuerUrl, RedirectUrl};
use reqwest::Certificate;
use serde::Deserialize;
use url::Url;

use super::Reader;
use crate::{
    model::{FaultType::*, Role},
    oidc::{CALLBACK, Rules, Settings},
    system::web_client::is_loopback,
};

#[derive(Deserialize)]
#[cfg_attr(test, derive(documented::DocumentedFields, serde::Serialize))]
#[serde(default, deny_unknown_fields)]
pub(crate) struct OidcTable {
    /// The provider's URL, exactly as its tokens give it in `iss`. It must be HTTPS, except on loopback. Default: required
    issuer: String,
    /// nodeherd's client at the provider. Default: required
    client_id: String,
    /// A file that holds the client's secret. A public client has none.
    client_secret_file: Option<PathBuf>,
    /// The CA that has signed the provider's certificate. Default: the system's CAs
    ca_file: Option<PathBuf>,
    /// What to ask for, beside `openid`. Many providers send groups only for the scope `groups`.
    scopes: Vec<String>,
    /// The claim whose values `roles` names. Dots lead into a nested one, as in `realm_access.roles`.
    roles_claim: String,
    /// The role for each value, as in `{ "platform-team" = "admin" }`. The highest counts. Anyone else is refused. Default: required
    roles: BTreeMap<String, Role>,
    /// The claim that names a person in events. Default: `email`, unless it is unverified; else `preferred_username`; else `sub`
    name_claim: Option<String>,
    /// The API takes a JWT whose `aud` has one of these. With an empty list it takes none. Default: `client_id`
    audiences: Option<Vec<String>>,
    /// How long a sign-in lasts. The provider is not asked again before that.
    #[serde(deserialize_with = "crate::model::deserialize_duration")]
    session_lifetime: Duration,
}

impl Default for OidcTable {
    fn default() -> Self {
        Self {
            issuer: String::new(),
            client_id: String::new(),
            client_secret_file: None,
            ca_file: None,
            scopes: vec!["profile".into(), "email".into()],
            roles_claim: "groups".into(),
            roles: BTreeMap::new(),
            name_claim: None,
            audiences: None,
            session_lifetime: Duration::from_hours(8),
        }
    }
}

fn issuer(text: String) -> Result<IssuerUrl, String> {
    let is_safe = |url: &Url| {
        url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback))
    };
    let issuer = IssuerUrl::new(text).ok().filter(|it| is_safe(it.url()) && it.url().password().is_none());
    match issuer.ok_or("must be an https URL, such as \"https://login.example.com/realms/main\"")? {
        issuer if issuer.contains("/.well-known/") => Err("must end before `/.well-known/`".into()),
        issuer => Ok(issuer),
    }
}

fn secret(text: &str) -> Result<ClientSecret, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    let is_one = !text.is_empty() && !text.contains('\n');
    is_one.then(|| ClientSecret::new(text.into())).ok_or("must hold the secret alone, on one line".into())
}

fn authorities(text: &str) -> Result<Vec<Certificate>, String> {
    let found = Certificate::from_pem_bundle(text.trim_start_matches('\u{feff}').as_bytes()).ok();
    found.filter(|all| !all.is_empty()).ok_or("holds no PEM certificate".into())
}

impl Reader {
    pub(super) fn oidc(&mut self, table: OidcTable, public_url: Option<&Url>) -> Option<Settings> {
        let OidcTable { client_id, scopes, roles_claim, roles, name_claim, session_lifetime, .. } = table;
        for (key, is_missing, rule) in [
            ("oidc.client_id", client_id.is_empty(), "is missing"),
            (
                "oidc.roles",
                roles.is_empty(),
                "needs at least one entry, because nobody has a role by default",
            ),
            (
                "public_url",
                public_url.is_none(),
                "is missing; with [oidc], the provider sends people back to it",
            ),
        ] {
            if is_missing {
                self.faults.add(key, Required, rule);
            }
        }
        self.check_duration("oidc.session_lifetime", session_lifetime, Duration::from_secs(1));
        let client_secret = table.client_secret_file.map(|path| self.read_file(path, secret)).transpose();
        let client_secret = self.faults.check("oidc.client_secret_file", client_secret);
        let trusted = table.ca_file.map(|path| self.read_file(path, authorities)).transpose();
        let trusted = self.faults.check("oidc.ca_file", trusted);
        Some(Settings {
            issuer: self.faults.check("oidc.issuer", issuer(table.issuer))?,
            redirect: RedirectUrl::new(format!("{}/{CALLBACK}", public_url?.as_str().trim_end_matches('/')))
                .ok()?,
            audiences: table.audiences.unwrap_or_else(|| vec![client_id.clone()]),
            client_id,
            client_secret: client_secret?,
            authorities: trusted?,
            scopes,
            session_lifetime,
            rules: Rules { roles_claim, roles, name_claim },
        })
    }
}
