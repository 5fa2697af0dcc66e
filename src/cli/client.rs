//! Calls the API, and turns its problems into errors.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
pub use reqwest::Method;
use reqwest::{Certificate, RequestBuilder};
use serde::{Deserialize, de::DeserializeOwned};
use url::Url;

use crate::{
    api::{GroupDiff, List},
    app::data_dir,
    config::{DEFAULT_CONFIG, DEFAULT_LISTEN},
    model::Fault,
    system::web_client::{self, Redirects},
};

const CALL_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection (the token is read from NODEHERD_TOKEN)")]
pub struct Connection {
    /// Where the service listens.
    #[arg(long, global = true, env = "NODEHERD_URL", default_value = "http://127.0.0.1:8080")]
    url: String,
    /// A PEM file with the CA to trust, in place of the system's.
    #[arg(long, global = true, env = "NODEHERD_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

pub struct Client {
    http: reqwest::Client,
    pub url: Url,
    token: String,
}

#[derive(Debug, Deserialize, thiserror::Error)]
#[error("{detail} ({code})")]
pub struct Refusal {
    pub code: String,
    pub detail: String,
    #[serde(default)]
    pub errors: Vec<Fault>,
}

/// The first token of the service that `nodeherd.toml` in this folder configures, if `url` leads to that one.
fn local_token(url: &Url) -> Option<String> {
    let file: toml::Table = toml::from_str(&std::fs::read_to_string(DEFAULT_CONFIG).ok()?).ok()?;
    let listen: SocketAddr =
        file.get("listen").map_or(Some(DEFAULT_LISTEN), toml::Value::as_str)?.parse().ok()?;
    let called = *url.socket_addrs(|| None).ok()?.first()?;
    let data_dir = PathBuf::from(file.get("data_dir")?.as_str()?);
    let is_it = called.ip().is_loopback() && called.port() == listen.port() && data_dir::is_in_use(&data_dir);
    std::fs::read_to_string(data_dir.join(data_dir::TOKEN_FILE)).ok().filter(|_| is_it)
}

impl Connection {
    pub fn open(self) -> anyhow::Result<Client> {
        let url = Url::parse(self.url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("NODEHERD_URL or --url must read like http://127.0.0.1:8080")?;
        let token = std::env::var("NODEHERD_TOKEN").ok().filter(|token| !token.trim().is_empty());
        let token = token.or_else(|| local_token(&url)).unwrap_or_default().trim().to_owned();
        ensure!(
            !token.is_empty(),
            "set NODEHERD_TOKEN; the first token is in the file admin-token in the data directory"
        );
        let mut http = web_client::builder(&url, Redirects::Refuse).timeout(CALL_LIMIT);
        if let Some(path) = &self.ca_file {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            http = http.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
        }
        Ok(Client { http: http.build()?, url, token })
    }
}

impl Client {
    pub fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.url.clone();
        url.path_segments_mut()
            .expect("an http URL has a path")
            .pop_if_empty()
            .extend(["api", "v1"])
            .extend(path);
        self.http.request(method, url).bearer_auth(&self.token)
    }

    pub async fn text(&self, request: RequestBuilder) -> anyhow::Result<String> {
        Ok(self.respond(request).await?.text().await?)
    }

    /// A problem comes back as a [`Refusal`].
    pub async fn respond(&self, request: RequestBuilder) -> anyhow::Result<reqwest::Response> {
        let place = self.url.origin().ascii_serialization();
        let response = request.send().await.map_err(|error| {
            anyhow::anyhow!("cannot reach nodeherd at {place}: {}", anyhow::Error::new(error).root_cause())
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let request_id = response.headers().get("x-request-id").cloned();
        match serde_json::from_str::<Refusal>(&response.text().await?) {
            Ok(refusal) if refusal.code == "Unauthorized" => {
                ensure!(!crate::oidc::is_jwt(&self.token), "{place} does not take NODEHERD_TOKEN: {refusal}");
                bail!("NODEHERD_TOKEN is not a token of {place}, or has expired")
            }
            Ok(refusal) if refusal.code == "Internal" => {
                let id = request_id.as_ref().and_then(|id| id.to_str().ok()).unwrap_or_default();
                bail!("{refusal}\nX-Request-Id: {id}")
            }
            Ok(refusal) => Err(refusal.into()),
            Err(_) => bail!("{place} answered {status}, and not as nodeherd does; check NODEHERD_URL"),
        }
    }

    pub async fn send<T: DeserializeOwned>(&self, request: RequestBuilder) -> anyhow::Result<T> {
        serde_json::from_str(&self.text(request).await?)
            .context("the reply is not one of this version of nodeherd")
    }

    pub async fn diff(&self, group: &str, proposal: serde_json::Value) -> anyhow::Result<GroupDiff> {
        self.send(self.request(Method::POST, &["node-groups", group, "diff"]).json(&proposal)).await
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<T> {
        self.send(self.request(Method::GET, path)).await
    }

    pub async fn find<T: DeserializeOwned>(&self, path: &[&str]) -> anyhow::Result<Option<T>> {
        let is_missing =
            |refusal: &Refusal| matches!(refusal.code.as_str(), "NodeGroupNotFound" | "VmNotFound");
        match self.get(path).await {
            Err(error) if error.downcast_ref().is_some_and(is_missing) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Follows pages until it has `at_most` items.
    pub async fn list<T: DeserializeOwned>(
        &self,
        what: &str,
        filter: &[(&str, &str)],
        at_most: usize,
    ) -> anyhow::Result<Vec<T>> {
        let mut items = Vec::new();
        let mut after = Some(String::new());
        while let Some(cursor) = after.filter(|_| items.len() < at_most) {
            let limit = (at_most - items.len()).min(1000).to_string();
            let request = self
                .request(Method::GET, &[what])
                .query(filter)
                .query(&[("limit", limit), ("after", cursor)]);
            let page: List<T> = self.send(request).await?;
            items.extend(page.items);
            after = page.next;
        }
        Ok(items)
    }
}
