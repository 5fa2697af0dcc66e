//! Requests, errors, pages and actions of the Hetzner Cloud API, within its rate limit.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{sync::Mutex, time::sleep};
use url::Url;

use super::HetznerSettings;
use crate::{
    model::{Failure, FailureCode::*},
    provider::{
        Result,
        web::{self, Trust},
    },
};

pub type Query<'a> = &'a [(&'a str, &'a str)];

pub struct Client {
    http: reqwest::Client,
    url: Url,
    pause: Duration,
    /// Less than a quarter of the project's requests is left. The rest is for its cloud controller and CSI driver.
    is_low: AtomicBool,
    pacing_lock: Mutex<()>,
}

/// For the `error` of a reply or of an action.
fn classify(error: &Value) -> Failure {
    let code = error["code"].as_str().unwrap_or("unknown");
    let mut message = format!("{} ({code})", error["message"].as_str().unwrap_or("no message"));
    let details =
        ["fields", "limits"].into_iter().filter_map(|key| error["details"][key].as_array()).flatten();
    for detail in details {
        let why = detail["messages"][0].as_str().map(|why| format!(": {why}")).unwrap_or_default();
        message += &format!("; {}{why}", detail["name"].as_str().unwrap_or_default());
    }
    let ours = match code {
        "unauthorized" | "token_readonly" | "forbidden" => ProviderForbidden,
        "resource_limit_exceeded" => QuotaExceeded,
        "resource_unavailable"
        | "placement_error"
        | "placement_group_member_limit_reached"
        | "maintenance" => SoldOut,
        "not_found" => VmVanished,
        "uniqueness_error" => NameTaken,
        "rate_limit_exceeded" => RateLimited,
        "conflict" | "locked" => ProviderBusy,
        "no_subnet_available" | "ip_not_available" => NetworkNotReady,
        "server_error" | "bad_gateway" | "timeout" | "unavailable" => ZoneUnreachable,
        "invalid_input" if message.contains("; image") => ImageNotFound,
        _ => ProviderFailed,
    };
    ours.because(message)
}

pub fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(failure) if failure.code == VmVanished => Ok(None),
        result => result.map(Some),
    }
}

impl Client {
    pub fn new(settings: &HetznerSettings) -> anyhow::Result<Self> {
        let http = web::client(&settings.url, "Bearer ", &settings.token, &Trust::System)?;
        Ok(Self {
            http,
            url: settings.url.clone(),
            pause: settings.pause,
            is_low: AtomicBool::new(false),
            pacing_lock: Mutex::default(),
        })
    }

    /// Repeats what was refused for the moment. What may have been carried out is repeated only if it reads.
    pub async fn call(
        &self,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Result<Value> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(self.pause / 2).with_max_times(4).with_jitter();
        let is_passing = |failure: &Failure| {
            matches!(failure.code, RateLimited | ProviderBusy)
                || (failure.code == ZoneUnreachable && method == Method::GET)
        };
        let attempt = || async {
            match self.send(method.clone(), path, query, body).await {
                Ok(response) => self.read(path, response).await.map(Ok),
                // Whoever called tries again later; more tries here would only delay the news.
                Err(error) if error.is_connect() => Ok(Err(web::unanswered(error))),
                Err(error) => Err(web::unanswered(error)),
            }
        };
        attempt.retry(backoff).when(is_passing).await?
    }

    /// The one object under `key` of the reply.
    pub async fn get<T: DeserializeOwned>(&self, path: &str, key: &str) -> Result<T> {
        web::read_reply(self.call(Method::GET, path, &[], None).await?[key].take(), path)
    }

    /// Every page of a collection such as `servers`.
    pub async fn list<T: DeserializeOwned>(&self, collection: &str, filter: Query<'_>) -> Result<Vec<T>> {
        let mut all = Vec::new();
        let mut next = Some(1);
        while let Some(page) = next.map(|page: u64| page.to_string()) {
            let query = [filter, &[("per_page", "50"), ("page", &page)]].concat();
            let mut reply = self.call(Method::GET, &format!("/{collection}"), &query, None).await?;
            all.extend(web::read_reply::<Vec<T>>(reply[collection].take(), collection)?);
            next = reply["meta"]["pagination"]["next_page"].as_u64();
        }
        Ok(all)
    }

    /// Awaits the `action` and the `next_actions` of a reply, all in one request at growing intervals.
    pub async fn await_actions(&self, reply: &Value) -> Result<()> {
        let later = reply["next_actions"].as_array().into_iter().flatten();
        let mut actions: Vec<Value> = reply.get("action").into_iter().chain(later).cloned().collect();
        let mut pause = self.pause;
        loop {
            if let Some(failed) = actions.iter().find(|action| action["status"] == "error") {
                return Err(classify(&failed["error"]));
            }
            let running: Vec<_> = actions
                .iter()
                .filter(|action| action["status"] == "running")
                .map(|action| action["id"].to_string())
                .collect();
            if running.is_empty() {
                return Ok(());
            }
            sleep(pause).await;
            pause = (pause * 3 / 2).min(self.pause * 5);
            let query: Vec<_> = running.iter().map(|id| ("id", id.as_str())).collect();
            actions = web::read_reply(
                self.call(Method::GET, "/actions", &query, None).await?["actions"].take(),
                "/actions",
            )?;
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> reqwest::Result<reqwest::Response> {
        if self.is_low.load(Ordering::Relaxed) {
            // By default half as fast as the limit refills.
            let _guard = self.pacing_lock.lock().await;
            sleep(self.pause).await;
        }
        let mut request = self.http.request(method, format!("{}v1{path}", self.url)).query(query);
        if let Some(body) = body {
            request = request.json(body);
        }
        request.send().await
    }

    async fn read(&self, path: &str, response: reqwest::Response) -> Result<Value> {
        let header = |name: &str| response.headers().get(name).and_then(|value| value.to_str().ok());
        let figure = |name: &str| header(name).and_then(|text| text.parse::<u64>().ok());
        if let Some((left, limit)) = figure("RateLimit-Remaining").zip(figure("RateLimit-Limit")) {
            self.is_low.store(left < limit / 4, Ordering::Relaxed);
        }
        let status = response.status();
        tracing::debug!(path, %status, correlation = header("X-Correlation-Id"), "Hetzner answered");
        // Never logged: it can hold a root password.
        let reply: Value =
            serde_json::from_slice(&response.bytes().await.map_err(web::unanswered)?).unwrap_or_default();
        match reply.get("error") {
            _ if status == reqwest::StatusCode::NO_CONTENT || (status.is_success() && reply.is_object()) => {
                Ok(reply)
            }
            Some(error) => Err(classify(error)),
            None => Err(ZoneUnreachable.because(format!("the answer was {status}, and not the API's"))),
        }
    }
}
