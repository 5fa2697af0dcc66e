//! Requests, errors and tasks of the Proxmox API.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Context;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::{
    Body, Method, RequestBuilder,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tokio_util::io::ReaderStream;
use url::Url;

use super::ProxmoxSettings;
use crate::{
    model::{
        Checksum, Failure,
        FailureCode::{self, *},
    },
    provider::{ImageFile, Result, web},
};

pub type Params<'a> = &'a [(&'a str, &'a str)];

/// The launch's own deadline ends it sooner.
const UPLOAD_LIMIT: Duration = Duration::from_hours(24);

/// Nearly every error is a 500, so only its text tells what it is. The first match wins.
const KNOWN_ERRORS: [(&str, FailureCode); 17] = [
    ("Permission check failed", ProviderForbidden),
    (".conf' does not exist", VmVanished),
    ("config file already exists", NameTaken),
    ("already exists on node", NameTaken),
    ("vcpus allowed per VM", HostFull),
    ("VM is locked", ProviderBusy),
    ("got timeout", ProviderBusy),
    ("got lock request timeout", ProviderBusy),
    ("file change by other user", ProviderBusy),
    ("annot allocate memory", HostFull),
    ("No space left", HostFull),
    ("out of space", HostFull),
    ("could not find a free device", HostFull),
    ("already in use by", HostFull),
    ("KVM virtualisation configured, but not available", NoVirtualisation),
    ("bridge '", NetworkNotReady),
    ("storage '", StorageNotReady),
];

fn classify(text: &str) -> Failure {
    let known = KNOWN_ERRORS.iter().find(|(part, _)| text.contains(part));
    known.map_or(ProviderFailed, |(_, code)| *code).because(text.trim())
}

/// Numbers arrive as numbers, strings or booleans, by field and release.
pub fn loose<'de, D: Deserializer<'de>>(deserializer: D) -> std::result::Result<u64, D::Error> {
    let value = Value::deserialize(deserializer)?;
    let number = value.as_f64().map(|number| number as u64).or(value.as_bool().map(u64::from));
    Ok(number.or_else(|| value.as_str()?.parse().ok()).unwrap_or(0))
}

pub fn segment(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// What comes before and after the file in an upload.
struct Envelope {
    content_type: String,
    head: String,
    tail: String,
}

impl Envelope {
    /// Proxmox wants the fields in this order, and the headers spelled so.
    fn new(content: &str, file_name: &str, checksum: &Checksum) -> Self {
        let boundary = format!("nodeherd{}", &checksum.hex()[..32]);
        let part = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let fields = [
            ("content", content),
            ("checksum-algorithm", checksum.algorithm()),
            ("checksum", checksum.hex()),
        ];
        let fields = fields.map(|(name, value)| format!("{}\r\n\r\n{value}\r\n", part(name))).concat();
        Self {
            head: format!(
                "{fields}{}; filename=\"{file_name}\"\r\nContent-Type: application/octet-stream\r\n\r\n",
                part("filename")
            ),
            tail: format!("\r\n--{boundary}--\r\n"),
            content_type: format!("multipart/form-data; boundary={boundary}"),
        }
    }
}

pub struct Client {
    http: reqwest::Client,
    urls: Vec<Url>,
    /// The host that last answered.
    preferred: AtomicUsize,
    pause: Duration,
}

impl Client {
    pub fn new(settings: &ProxmoxSettings) -> anyhow::Result<Self> {
        let first = settings.urls.first().context("it has no url")?;
        let http = web::client(first, "PVEAPIToken=", &settings.token, &settings.trust)?;
        Ok(Self { http, urls: settings.urls.clone(), preferred: AtomicUsize::new(0), pause: settings.pause })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str, query: Params<'_>) -> Result<T> {
        web::read_reply(self.call(Method::GET, path, query).await?, path)
    }

    pub async fn call(&self, method: Method, path: &str, params: Params<'_>) -> Result<Value> {
        let has_body = matches!(method, Method::POST | Method::PUT);
        let form =
            serde_urlencoded::to_string(params).map_err(|error| Internal.because(error.to_string()))?;
        self.send(method, path, |request| {
            if has_body {
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form.clone())
            } else {
                request.query(params)
            }
        })
        .await
    }

    /// Makes a call and awaits the task that it starts.
    pub async fn run(&self, method: Method, path: &str, params: Params<'_>) -> Result<()> {
        self.await_task(self.call(method, path, params).await?).await
    }

    pub async fn upload_iso(&self, storage_path: &str, file_name: &str, image: &[u8]) -> Result<()> {
        let Envelope { content_type, head, tail } =
            Envelope::new("iso", file_name, &Checksum::of(&Sha256::digest(image)));
        let body = [head.as_bytes(), image, tail.as_bytes()].concat();
        let fill = |request: RequestBuilder| request.header(CONTENT_TYPE, &content_type).body(body.clone());
        self.await_task(self.send(Method::POST, &format!("{storage_path}/upload"), fill).await?).await
    }

    /// Proxmox checks the checksum again before it keeps the file.
    pub async fn upload_image(&self, storage_path: &str, file_name: &str, image: &ImageFile) -> Result<()> {
        let Envelope { content_type, head, tail } = Envelope::new("import", file_name, &image.build.checksum);
        tokio::fs::metadata(&image.path).await.map_err(|error| {
            ImageNotFound.because(format!("cannot read {}: {error}", image.path.display()))
        })?;
        let fill = |request: RequestBuilder| {
            let text = |text: &String| stream::iter([Ok(text.clone().into())]);
            let file = stream::once(tokio::fs::File::open(image.path.clone()));
            let pieces = file.map_ok(|file| ReaderStream::with_capacity(file, 1 << 18)).try_flatten();
            request
                .timeout(UPLOAD_LIMIT)
                .header(CONTENT_TYPE, &content_type)
                // Proxmox takes no chunked body.
                .header(CONTENT_LENGTH, (head.len() + tail.len()) as u64 + image.build.size.0)
                .body(Body::wrap_stream(text(&head).chain(pieces).chain(text(&tail))))
        };
        self.await_task(self.send(Method::POST, &format!("{storage_path}/upload"), fill).await?).await
    }

    async fn await_task(&self, reply: Value) -> Result<()> {
        let Some(task) = reply.as_str() else { return Ok(()) };
        // The task may run on another host than the one in the request's path.
        let host = task.split(':').nth(1).unwrap_or_default();
        let path = format!("/nodes/{}/tasks/{}", segment(host), segment(task));
        loop {
            let status = self.call(Method::GET, &format!("{path}/status"), &[]).await?;
            if status["status"] == "stopped" {
                let end = status["exitstatus"].as_str().unwrap_or("the task left no result");
                return if end == "OK" || end.starts_with("WARNINGS:") {
                    Ok(())
                } else {
                    Err(self.task_failure(&path, end).await)
                };
            }
            tokio::time::sleep(self.pause).await;
        }
    }

    /// The result often says only that a program exited. What that program said is the end of the log.
    async fn task_failure(&self, path: &str, end: &str) -> Failure {
        let log: Vec<Value> =
            self.get(&format!("{path}/log"), &[("limit", "1000")]).await.unwrap_or_default();
        let said = log
            .iter()
            .rev()
            .filter_map(|line| line["t"].as_str())
            .find(|line| !line.starts_with("TASK ERROR"));
        match said.filter(|_| end.contains("exited with code") || end.contains("exit code")) {
            Some(cause) => classify(&format!("{end}: {cause}")),
            None => classify(end),
        }
    }

    /// Moves on to the next host only if nothing was sent.
    async fn send(
        &self,
        method: Method,
        path: &str,
        fill: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value> {
        let first = self.preferred.load(Ordering::Relaxed);
        let count = self.urls.len();
        let mut causes = Vec::new();
        for index in (first..count).chain(0..first) {
            let request = self.http.request(method.clone(), format!("{}api2/json{path}", self.urls[index]));
            match fill(request).send().await {
                Ok(response) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return read(response).await;
                }
                Err(error) if error.is_connect() => causes.push(web::unanswered(error).message),
                Err(error) => {
                    self.preferred.store((index + 1) % count, Ordering::Relaxed);
                    return Err(web::unanswered(error));
                }
            }
        }
        Err(ZoneUnreachable.because(causes.join("; ")))
    }
}

async fn read(response: reqwest::Response) -> Result<Value> {
    let status = response.status();
    let phrase = response.extensions().get::<hyper::ext::ReasonPhrase>();
    let phrase =
        phrase.map_or(status.to_string(), |phrase| String::from_utf8_lossy(phrase.as_bytes()).into());
    let mut body: Value =
        serde_json::from_slice(&response.bytes().await.map_err(web::unanswered)?).unwrap_or_default();
    if let Some(data) = body.get_mut("data").filter(|_| status.is_success()) {
        return Ok(data.take());
    }
    let mut text = body["message"].as_str().unwrap_or(&phrase).trim().to_owned();
    for (key, why) in body["errors"].as_object().into_iter().flatten() {
        text += &format!(" {key}: {}", why.as_str().unwrap_or_default().trim());
    }
    Err(match status.as_u16() {
        200..300 => ProviderFailed.because("the reply is not from a Proxmox API; check the zone's `url`"),
        401 => ProviderForbidden.because(format!("Proxmox does not accept the token: {text}")),
        403 => ProviderForbidden.because(text),
        502..=504 | 595..=599 => ZoneUnreachable.because(format!("a host does not answer: {text}")),
        _ => classify(&text),
    })
}
