//! What every outgoing HTTP client has in common.

use std::net::IpAddr;

use reqwest::{ClientBuilder, redirect::Policy};
use url::Url;

#[derive(Clone, Copy)]
pub enum Redirects {
    /// For every client that sends a secret.
    Refuse,
    /// A redirect never leads from HTTPS to plain HTTP.
    Follow,
}

/// Starts a client for `url`. The caller adds its time limits, and its own CAs if it has any.
pub fn builder(url: &Url, redirects: Redirects) -> ClientBuilder {
    let mut builder = reqwest::Client::builder().user_agent(concat!("nodeherd/", env!("CARGO_PKG_VERSION")));
    if is_loopback(url.host_str().unwrap_or_default()) {
        builder = builder.no_proxy();
    }
    let is_https = url.scheme() == "https";
    match redirects {
        Redirects::Follow => builder.https_only(is_https),
        Redirects::Refuse if is_https => builder.redirect(Policy::none()),
        // Otherwise a host without CA certificates could not even speak plain HTTP.
        Redirects::Refuse => builder.redirect(Policy::none()).tls_certs_only([]),
    }
}

/// Whether a URL's host is written as `localhost` or as a loopback address. No name is resolved.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_that_only_looks_like_loopback_is_not() {
        for host in ["localhost", "127.0.0.1", "127.8.8.8", "[::1]"] {
            assert!(super::is_loopback(host), "{host}");
        }
        for host in ["", "127.0.0.1.example.com", "localhost.example.com", "0.0.0.0", "[::]"] {
            assert!(!super::is_loopback(host), "{host}");
        }
    }
}
