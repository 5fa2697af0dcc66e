//! Standard Webhooks signatures.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use jiff::Timestamp;
use sha2::Sha256;

const TOLERANCE_SECONDS: u64 = 5 * 60;

/// A secret, so it has no `Debug`.
#[derive(Clone)]
pub struct SigningKey(Vec<u8>);

pub struct Signed<'a> {
    pub id: &'a str,
    pub timestamp: &'a str,
    pub signatures: &'a str,
    pub body: &'a [u8],
}

impl SigningKey {
    pub fn parse(text: &str) -> Result<Self, String> {
        let key = text
            .trim_start_matches('\u{feff}')
            .trim()
            .strip_prefix("whsec_")
            .and_then(|key| STANDARD.decode(key).ok());
        key.filter(|key| key.len() >= 24)
            .map(Self)
            .ok_or("must hold `whsec_` and the base64 of at least 24 random bytes".into())
    }
}

impl Signed<'_> {
    pub fn verify(&self, keys: &[SigningKey], now: Timestamp) -> Result<(), &'static str> {
        let sent: i64 = self.timestamp.parse().map_err(|_| "webhook-timestamp is not in Unix seconds")?;
        if sent.abs_diff(now.as_second()) > TOLERANCE_SECONDS {
            return Err("webhook-timestamp is more than five minutes from nodeherd's clock");
        }
        // With a dot in it, one signature would also fit another split into id, time and body.
        if self.id.is_empty() || self.id.contains('.') {
            return Err("webhook-id is missing or holds a dot");
        }
        let offered: Vec<_> = self
            .signatures
            .split(' ')
            .filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok())
            .collect();
        let fits = |key: &SigningKey| {
            let mac = Hmac::<Sha256>::new_from_slice(&key.0).expect("HMAC takes a key of any length");
            let mac = mac.chain_update(format!("{}.{}.", self.id, self.timestamp)).chain_update(self.body);
            offered.iter().any(|signature| mac.clone().verify_slice(signature).is_ok())
        };
        keys.iter().any(fits).then_some(()).ok_or("webhook-signature fits none of webhooks.secret_files")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_known_signature_verifies_among_others_and_only_in_time() {
        let keys = [SigningKey::parse("whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=\r\n").unwrap()];
        let signatures = "v1a,AAAA v1,AAAA v1,Ye9AIjUtyM8sSNi5JwMCqGKJAp/Bg9blpWEANvam9+s=";
        let signed = Signed { id: "msg_1", timestamp: "1700000000", signatures, body: br#"{"delta":1}"# };
        let passes = |offset: i64| {
            signed.verify(&keys, Timestamp::from_second(1_700_000_000 + offset).unwrap()).is_ok()
        };
        assert_eq!([-301, -300, 300, 301].map(passes), [false, true, true, false]);
    }
}
