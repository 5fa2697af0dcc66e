//! Checks a JWT of the identity provider, whether it comes from a sign-in or with a call to the API.

use openidconnect::{
    AdditionalClaims, ClaimsVerificationError, ClientId, IdToken, JsonWebTokenType, Nonce,
    SignatureVerificationError,
    core::{
        CoreGenderClaim, CoreIdTokenVerifier, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm,
        CoreProviderMetadata,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A token is accepted this much too early, because the provider's clock may be ahead.
const EARLY_SECONDS: i64 = 60;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct OtherClaims(Map<String, Value>);

impl AdditionalClaims for OtherClaims {}

type Jwt = IdToken<OtherClaims, CoreGenderClaim, CoreJweContentEncryptionAlgorithm, CoreJwsSigningAlgorithm>;

/// Why a token is not believed. No message quotes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub(super) enum Flaw {
    #[strum(to_string = "the token is not a JWT with the claims iss, sub, aud, exp and iat")]
    Malformed,
    #[strum(to_string = "the token's issuer is not `oidc.issuer`")]
    Issuer,
    #[strum(
        to_string = "the token's audience is not nodeherd's client, or one of `oidc.audiences` for the API"
    )]
    Audience,
    #[strum(to_string = "the token's nonce is not that of this sign-in")]
    Nonce,
    #[strum(to_string = "the token's signature is not from a key of the identity provider")]
    Signature,
    #[strum(to_string = "the token's signature must be made with a private key, as with RS256 or ES256")]
    Algorithm,
    #[strum(to_string = "the token has expired")]
    Expired,
    #[strum(to_string = "the token is not valid yet; compare the clocks of nodeherd and the provider")]
    Early,
    #[strum(to_string = "the token is neither an ID token nor an access token")]
    Kind,
    #[strum(to_string = "the identity provider's keys cannot be fetched; nodeherd's log says why")]
    NoKeys,
}

impl From<ClaimsVerificationError> for Flaw {
    fn from(error: ClaimsVerificationError) -> Self {
        use ClaimsVerificationError::*;
        match error {
            Expired(_) => Self::Expired,
            InvalidAudience(_) => Self::Audience,
            InvalidIssuer(_) => Self::Issuer,
            InvalidNonce(_) => Self::Nonce,
            SignatureVerification(
                SignatureVerificationError::DisallowedAlg(_) | SignatureVerificationError::NoSignature,
            ) => Self::Algorithm,
            SignatureVerification(_) => Self::Signature,
            _ => Self::Kind,
        }
    }
}

/// Gives its claims.
pub(super) fn verify(
    token: &str,
    provider: &CoreProviderMetadata,
    audiences: &[String],
    nonce: Option<&Nonce>,
) -> Result<Value, Flaw> {
    let token: Jwt = token.parse().map_err(|_| Flaw::Malformed)?;
    let for_audience = |audience: &String| {
        let kinds = ["JWT", "JOSE", "at+jwt"].map(|kind| JsonWebTokenType::new(kind.into()).normalize());
        // A public client's verifier takes no signature that is made with a shared secret.
        let verifier = CoreIdTokenVerifier::new_public_client(
            ClientId::new(audience.clone()),
            provider.issuer().clone(),
            provider.jwks().clone(),
        );
        let verifier = verifier
            .allow_any_alg()
            .set_allowed_jose_types(kinds.into_iter().flatten())
            .set_other_audience_verifier_fn(|_| true);
        let claims = match nonce {
            Some(nonce) => token.claims(&verifier, nonce),
            None => token.claims(&verifier, |_: Option<&Nonce>| Ok(())),
        };
        claims.map(|claims| json!(claims)).map_err(Flaw::from)
    };
    let mut results = audiences.iter().map(for_audience);
    let claims = results.find(|result| *result != Err(Flaw::Audience)).unwrap_or(Err(Flaw::Audience))?;
    let now = crate::system::clock::now().as_second() + EARLY_SECONDS;
    match claims["azp"].as_str() {
        Some(client) if nonce.is_some() && !audiences.iter().any(|own| own == client) => Err(Flaw::Audience),
        _ if claims["nbf"].as_f64().is_some_and(|start| start > now as f64) => Err(Flaw::Early),
        _ => Ok(claims),
    }
}
