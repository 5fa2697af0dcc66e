//! Makes a guest's output safe to store and show.

use std::sync::LazyLock;

use regex::Regex;

/// Anything shorter would also blank out ordinary words and numbers.
const SHORTEST_SECRET: usize = 6;

static REWRITES: LazyLock<[(Regex, &str); 5]> = LazyLock::new(|| {
    [
        (r"(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\u{202a}-\u{202e}\u{2066}-\u{2069}]", ""),
        (r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|\z)", "[redacted]"),
        (r"\b([a-z0-9]{6})\.[a-z0-9]{16}\b", "$1.[redacted]"),
        (r"://[^/\s]+@", "://[redacted]@"),
        (r#"(?i)(bearer |(?:password|passwd|secret|token|api[_-]?key)["']?(?:=|: ?["'])|password: )[^\s"']+"#, "$1[redacted]"),
    ]
    .map(|(pattern, replacement)| (Regex::new(pattern).expect("the patterns are constant"), replacement))
});

/// A variable's whole value; of a proxy only the credentials, since its address helps to find a fault.
pub fn secrets_in<'a>(name: &str, value: &'a str) -> Vec<&'a str> {
    if !name.to_ascii_lowercase().ends_with("_proxy") {
        return vec![value];
    }
    let Some((login, _)) = value.rsplit_once('@') else { return Vec::new() };
    let login = login.split_once("://").map_or(login, |(_, login)| login);
    [login].into_iter().chain(login.split_once(':').map(|(_, password)| password)).collect()
}

/// Removes terminal controls, the given secrets, and whatever has the shape of a secret.
pub fn redact(text: &str, secrets: &[&str]) -> String {
    let known = secrets.iter().filter(|secret| secret.len() >= SHORTEST_SECRET);
    let text = known.fold(text.to_owned(), |text, secret| text.replace(secret, "[redacted]"));
    REWRITES
        .iter()
        .fold(text, |text, (pattern, replacement)| pattern.replace_all(&text, *replacement).into_owned())
}
