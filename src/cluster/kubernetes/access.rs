//! From kubeconfig files and the environment to a client, as kubectl gets there.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Client, Config,
    client::AuthError,
    config::{Cluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use crate::{model::did_you_mean, system::web_client::is_loopback};

const CONNECT_LIMIT: Duration = Duration::from_secs(5);

/// Which cluster to use, and as whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    /// Merged, and the first to set a value wins. Without any: the pod's service account, then the environment's.
    pub(crate) files: Vec<PathBuf>,
    /// Without one, the files' current context.
    pub(crate) context: Option<String>,
}

impl Access {
    /// The files of `KUBECONFIG` that exist, or else the first readable one of the usual ones.
    pub(crate) fn of_environment(usual: &[PathBuf]) -> Self {
        let is_readable = |path: &PathBuf| path.is_file() && std::fs::File::open(path).is_ok();
        let files = match std::env::var_os("KUBECONFIG").filter(|named| !named.is_empty()) {
            Some(named) => {
                std::env::split_paths(&named).filter(|path| path.exists() && !path.is_dir()).collect()
            }
            None => usual.iter().find(|path| is_readable(path)).into_iter().cloned().collect(),
        };
        Self { files, context: None }
    }

    pub(crate) fn current_context(&self) -> Option<String> {
        self.merged().ok()?.current_context
    }

    /// With the API server's address.
    pub(super) fn client(&self) -> anyhow::Result<(String, Client)> {
        let mut config = self.config()?;
        config.connect_timeout = Some(CONNECT_LIMIT);
        // A refused eviction is an answer, not something to retry in silence.
        config.default_retry = false;
        let plugin = config.auth_info.exec.as_ref().and_then(|exec| exec.command.clone()).unwrap_or_default();
        let server = config.cluster_url.to_string();
        let client = Client::try_from(config).map_err(|error| match error {
            kube::Error::Auth(AuthError::AuthExecStart(cause)) => {
                anyhow!("cannot run `{plugin}`, the kubeconfig's exec plugin: {cause}; install it, or give its whole path")
            }
            kube::Error::Auth(error) => anyhow!(credentials_fault(&error)),
            // Its own message shows the URL, with any password.
            kube::Error::ProxyProtocolUnsupported { .. } => anyhow!("the proxy must be an http, https or socks5 URL"),
            error => error.into(),
        });
        Ok((server, client?))
    }

    fn config(&self) -> anyhow::Result<Config> {
        if !self.files.is_empty() {
            return configure(&self.merged().context("cluster.kubeconfig")?, self.context.as_deref());
        }
        if let Some(config) = Config::incluster().ok().filter(|_| self.context.is_none()) {
            return Ok(config);
        }
        let found = Self::of_environment(&[std::env::home_dir().unwrap_or_default().join(".kube/config")]);
        ensure!(
            !found.files.is_empty(),
            "found no cluster: set cluster.kubeconfig or KUBECONFIG, or `simulated = true` under [cluster]"
        );
        configure(&found.merged()?, self.context.as_deref())
    }

    fn merged(&self) -> anyhow::Result<Kubeconfig> {
        // The parser's own error quotes the file, which holds keys.
        let read = |path: &Path| {
            let file = Kubeconfig::read_from(path).map_err(|error| match error {
                KubeconfigError::Parse(_) => anyhow!("{} is not a kubeconfig", path.display()),
                error => anyhow!("{error}"),
            })?;
            anyhow::Ok(Kubeconfig {
                current_context: file.current_context.filter(|name| !name.is_empty()),
                ..file
            })
        };
        self.files.iter().try_fold(Kubeconfig::default(), |merged, path| Ok(merged.merge(read(path)?)?))
    }
}

/// kube's own loader is no use here: it refuses a `NO_PROXY` that kubectl takes, such as one that ends in a comma.
fn configure(file: &Kubeconfig, context: Option<&str>) -> anyhow::Result<Config> {
    let names: Vec<_> = file.contexts.iter().map(|context| context.name.as_str()).collect();
    let name =
        context.or(file.current_context.as_deref()).filter(|name| !name.is_empty()).with_context(|| {
            format!(
                "the kubeconfig has no current context; set cluster.context to one of: {}",
                names.join(", ")
            )
        })?;
    let context = file.contexts.iter().find(|it| it.name == name).and_then(|it| it.context.as_ref());
    let context = context.with_context(|| {
        let suggestion = did_you_mean(name, names.iter().copied());
        format!(
            "cluster.context: the kubeconfig has no context `{name}`, only: {}{suggestion}",
            names.join(", ")
        )
    })?;
    let cluster =
        file.clusters.iter().find(|it| it.name == context.cluster).and_then(|it| it.cluster.as_ref());
    let cluster = cluster.with_context(|| format!("the kubeconfig has no cluster `{}`", context.cluster))?;
    let server = cluster.server.as_ref().and_then(|server| server.parse::<Uri>().ok());
    let server =
        server.with_context(|| format!("the `server` of cluster `{}` is no URL", context.cluster))?;
    let user = file.auth_infos.iter().find(|it| Some(&it.name) == context.user.as_ref());

    let mut config = Config::new(server);
    config.default_namespace = "kube-system".into();
    config.root_cert = authorities(cluster).context("cannot read the kubeconfig's certificate authority")?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    config.proxy_url = proxy(cluster, &config.cluster_url)?;
    config.auth_info = user.and_then(|user| user.auth_info.clone()).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(cluster.try_into()?);
    }
    Ok(config)
}

fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    let data = cluster.certificate_authority_data.as_ref().filter(|data| !data.is_empty());
    let pem = match (data, cluster.certificate_authority.as_ref().filter(|path| !path.is_empty())) {
        (Some(data), _) => STANDARD.decode(data.split_whitespace().collect::<String>())?,
        (None, Some(path)) => std::fs::read(path).context(path.clone())?,
        (None, None) => return Ok(None),
    };
    Ok(Some(
        CertificateDer::pem_slice_iter(&pem)
            .map(|der| der.map(|der| der.to_vec()))
            .collect::<Result<_, _>>()?,
    ))
}

/// The kubeconfig's own proxy always holds. The environment's does not for loopback, nor for what `NO_PROXY` names.
fn proxy(cluster: &Cluster, server: &Uri) -> anyhow::Result<Option<Uri>> {
    let variable = |name: &str| {
        [name.into(), name.to_lowercase()]
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|it| !it.is_empty()))
    };
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let own_port = format!(":{}", server.port_u16().unwrap_or(443));
    let exempt = variable("NO_PROXY").unwrap_or_default();
    // The matcher knows no ports, and `*` only for names.
    let exempt: Vec<_> = exempt
        .split(',')
        .map(|entry| entry.trim().trim_start_matches("*.").trim_end_matches(&own_port))
        .collect();
    let from_environment = variable("HTTPS_PROXY").filter(|proxy| {
        !(is_loopback(host) || exempt.contains(&"*"))
            && Matcher::builder().https(proxy).no(exempt.join(",")).build().intercept(server).is_some()
    });
    let Some(url) = cluster.proxy_url.clone().filter(|url| !url.is_empty()).or(from_environment) else {
        return Ok(None);
    };
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    url.parse().ok().context("the kubeconfig's proxy-url or HTTPS_PROXY is no URL").map(Some)
}

/// kube's own messages show what an exec plugin printed, which may be a token.
pub(super) fn credentials_fault(error: &AuthError) -> String {
    match error {
        AuthError::AuthExecRun { out, .. } => {
            let said = String::from_utf8_lossy(&out.stderr);
            format!(
                "the kubeconfig's exec plugin failed with {}: {}",
                out.status,
                crate::model::tail(said.trim(), 500)
            )
        }
        AuthError::AuthExecParse(_) => "the kubeconfig's exec plugin printed no ExecCredential".into(),
        error => format!("cannot use the kubeconfig's credentials: {error}"),
    }
}
