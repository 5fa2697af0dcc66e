//! What the providers with a web API share: tokens, trust and transport errors.

use std::{fmt, sync::Arc, time::Duration};

use reqwest::{
    Certificate,
    header::{AUTHORIZATION, HeaderValue},
};
use rustls::{
    DigitallySignedStruct, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use sha2::{Digest, Sha256};
use url::Url;

use crate::{
    model::{Failure, FailureCode},
    system::web_client::{self, Redirects},
};

const CONNECT_LIMIT: Duration = Duration::from_secs(4);
/// Proxmox gives a forwarded request 30 seconds.
const REQUEST_LIMIT: Duration = Duration::from_secs(35);

#[derive(Clone)]
pub struct ApiToken(String);

impl ApiToken {
    pub fn new(token: &str) -> Self {
        Self(token.into())
    }
}

impl fmt::Debug for ApiToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

#[derive(Clone, Debug)]
pub enum Trust {
    System,
    Authority(Vec<Certificate>),
    /// The SHA-256 of each certificate that a server may show, whatever its name and age.
    Pinned(Vec<Vec<u8>>),
}

impl Trust {
    pub fn authority(pem: &str) -> Result<Self, String> {
        let certificates = Certificate::from_pem_bundle(pem.trim_start_matches('\u{feff}').as_bytes()).ok();
        certificates
            .filter(|all| !all.is_empty())
            .map(Self::Authority)
            .ok_or("holds no PEM certificate".into())
    }

    pub fn pinned(fingerprints: &[String]) -> Result<Self, String> {
        let read =
            |text: &String| hex::decode(text.trim().replace(':', "")).ok().filter(|hash| hash.len() == 32);
        let pins = fingerprints.iter().map(read).collect::<Option<_>>();
        pins.map(Self::Pinned)
            .ok_or("must be a SHA-256 fingerprint: 32 pairs of hex digits, such as \"A1:B2:...\"".into())
    }
}

/// A client that sends `scheme` and the token with each request, and follows no redirect.
pub(super) fn client(
    url: &Url,
    scheme: &str,
    token: &ApiToken,
    trust: &Trust,
) -> anyhow::Result<reqwest::Client> {
    let mut authorization = HeaderValue::from_str(&format!("{scheme}{}", token.0))?;
    authorization.set_sensitive(true);
    let builder = web_client::builder(url, Redirects::Refuse)
        .default_headers([(AUTHORIZATION, authorization)].into_iter().collect())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(REQUEST_LIMIT)
        // Below the five seconds after which Proxmox closes an idle connection.
        .pool_idle_timeout(Duration::from_secs(4));
    let builder = match trust {
        Trust::System => builder,
        Trust::Authority(certificates) => builder.tls_certs_only(certificates.clone()),
        Trust::Pinned(pins) => {
            let verifier = Pins {
                pins: pins.clone(),
                algorithms: aws_lc_rs::default_provider().signature_verification_algorithms,
            };
            let tls = rustls::ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()?
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier));
            builder.tls_backend_preconfigured(tls.with_no_client_auth())
        }
    };
    Ok(builder.build()?)
}

/// No answer came, so the request may or may not have been carried out.
pub(super) fn unanswered(error: reqwest::Error) -> Failure {
    let server = error.url().map_or("the API".into(), |url| url.origin().ascii_serialization());
    let cause = anyhow::Error::new(error).root_cause().to_string();
    let cure =
        if cause.contains("peer certificate") { "; check the zone's `ca_file` or `fingerprint`" } else { "" };
    FailureCode::ZoneUnreachable.because(format!("no answer from {server}: {cause}{cure}"))
}

pub(super) fn read_reply<T: serde::de::DeserializeOwned>(
    reply: serde_json::Value,
    path: &str,
) -> Result<T, Failure> {
    serde_path_to_error::deserialize(reply).map_err(|error| {
        FailureCode::ProviderFailed
            .because(format!("the reply to {path} cannot be read at `{}`", error.path()))
    })
}

#[derive(Debug)]
struct Pins {
    pins: Vec<Vec<u8>>,
    algorithms: WebPkiSupportedAlgorithms,
}

type Verified<T> = Result<T, rustls::Error>;

impl ServerCertVerifier for Pins {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Verified<ServerCertVerified> {
        let shown = Sha256::digest(leaf).to_vec();
        self.pins.contains(&shown).then(ServerCertVerified::assertion).ok_or_else(|| {
            rustls::Error::General(format!(
                "the peer certificate has the fingerprint {}",
                hex::encode_upper(shown)
            ))
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Verified<HandshakeSignatureValid> {
        verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
