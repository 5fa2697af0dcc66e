//! Calls to the identity provider, and what is kept of its metadata and keys.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use futures_util::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse, IssuerUrl, core::CoreProviderMetadata};
use tokio::{sync::Mutex, time::Instant};

use super::Settings;
use crate::system::web_client::{self, Redirects};

const CALL_LIMIT: Duration = Duration::from_secs(10);
const MAX_REPLY_BYTES: usize = 1024 * 1024;
/// A key that the provider withdraws stops working within this time.
pub(super) const KEYS_KEPT: Duration = Duration::from_mins(15);
/// Anyone can send a token with an unknown key, and must not be able to flood the provider with that.
pub(super) const SHORTEST_GAP: Duration = Duration::from_secs(5);

type Discovered = Result<Arc<CoreProviderMetadata>, String>;

pub(super) struct Provider {
    issuer: IssuerUrl,
    http: reqwest::Client,
    /// The last good answer, and when it came.
    known: std::sync::RwLock<Option<(Instant, Arc<CoreProviderMetadata>)>>,
    last_try: Mutex<Option<(Instant, Discovered)>>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct CallError(String);

/// Lists every cause of an error. The libraries' own messages say only which step has failed.
pub(super) fn in_words(error: &(dyn std::error::Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

impl Provider {
    pub fn new(settings: &Settings) -> reqwest::Result<Self> {
        let mut http = web_client::builder(settings.issuer.url(), Redirects::Refuse).timeout(CALL_LIMIT);
        if let Some(authorities) = &settings.authorities {
            http = http.tls_certs_only(authorities.clone());
        }
        Ok(Self {
            issuer: settings.issuer.clone(),
            http: http.build()?,
            known: None.into(),
            last_try: None.into(),
        })
    }

    /// The provider's metadata and keys, fetched no longer than `age` ago.
    pub async fn metadata(&self, age: Duration) -> Discovered {
        let known = self.known.read().ok().and_then(|known| known.clone());
        if let Some((_, metadata)) = known.filter(|(at, _)| at.elapsed() < age) {
            return Ok(metadata);
        }
        let mut last_try = self.last_try.lock().await;
        if let Some((_, result)) = last_try.as_ref().filter(|(at, _)| at.elapsed() < SHORTEST_GAP) {
            return result.clone();
        }
        let found = CoreProviderMetadata::discover_async(self.issuer.clone(), self).await;
        let result = found.map(Arc::new).map_err(|error| in_words(&error));
        match (&result, self.known.write()) {
            (Ok(metadata), Ok(mut known)) => *known = Some((Instant::now(), metadata.clone())),
            (Err(cause), _) => {
                tracing::warn!("cannot read the identity provider's settings and keys: {cause}")
            }
            _ => {}
        }
        last_try.insert((Instant::now(), result)).1.clone()
    }

    async fn send(&self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = reqwest::Request::try_from(request)?;
        let is_safe = request.url().scheme() == "https" || self.issuer.url().scheme() == "http";
        ensure!(is_safe, "the provider names {}, which is not HTTPS", request.url());
        let mut reply = self.http.execute(request).await?;
        let mut response = HttpResponse::new(Vec::new());
        *response.status_mut() = reply.status();
        *response.headers_mut() = reply.headers().clone();
        while let Some(chunk) = reply.chunk().await? {
            response.body_mut().extend(chunk);
            ensure!(response.body().len() <= MAX_REPLY_BYTES, "its reply is larger than 1 MiB");
        }
        Ok(response)
    }
}

impl<'c> AsyncHttpClient<'c> for Provider {
    type Error = CallError;
    type Future = BoxFuture<'c, Result<HttpResponse, CallError>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(async {
            self.send(request).await.map_err(|error| CallError(error.root_cause().to_string()))
        })
    }
}
