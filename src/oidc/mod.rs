//! OpenID Connect: signing in with the code flow, and the provider's JWTs as API tokens.

mod provider;
mod rules;
mod verify;

use std::time::Duration;

use jiff::Timestamp;
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl,
    Scope, SubjectIdentifier, TokenResponse, UserInfoClaims,
    core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreGenderClaim, CoreTokenResponse},
};
use provider::{KEYS_KEPT, Provider, SHORTEST_GAP, in_words};
pub(crate) use rules::Rules;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use url::Url;
use verify::{Flaw, OtherClaims, verify};

use crate::{
    model::{Caller, Person},
    service::{Error, Result},
};

/// The page to which the provider sends people back.
pub(crate) const CALLBACK: &str = "oidc-callback";

/// It holds a secret, so it has no `Debug`.
#[derive(Clone)]
pub struct Settings {
    pub(crate) issuer: IssuerUrl,
    pub(crate) client_id: String,
    pub(crate) client_secret: Option<ClientSecret>,
    pub(crate) redirect: RedirectUrl,
    pub(crate) authorities: Option<Vec<reqwest::Certificate>>,
    pub(crate) scopes: Vec<String>,
    pub(crate) audiences: Vec<String>,
    pub(crate) session_lifetime: Duration,
    pub(crate) rules: Rules,
}

pub(crate) struct Oidc {
    pub settings: Settings,
    provider: Provider,
}

/// A sign-in that has begun. The browser keeps it, so it outlives a change of leader.
#[derive(Serialize, Deserialize)]
pub(crate) struct Attempt {
    state: String,
    nonce: String,
    verifier: String,
    /// The page that was asked for.
    pub next: String,
}

impl Attempt {
    pub fn check_state(&self, state: &str) -> std::result::Result<(), &'static str> {
        let is_own = bool::from(state.as_bytes().ct_eq(self.state.as_bytes()));
        is_own.then_some(()).ok_or("this is not the sign-in that this browser began last")
    }
}

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// nodeherd's own tokens have no dot.
pub(crate) fn is_jwt(token: &str) -> bool {
    token.starts_with("eyJ") && token.matches('.').count() == 2
}

impl Oidc {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        Ok(Self { provider: Provider::new(&settings)?, settings })
    }

    async fn client(&self) -> std::result::Result<Client, String> {
        let unreachable = |cause| format!("the identity provider cannot be used: {cause}");
        let metadata = self.provider.metadata(KEYS_KEPT).await.map_err(unreachable)?;
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let Settings { client_id, client_secret, redirect, .. } = self.settings.clone();
        Ok(CoreClient::from_provider_metadata((*metadata).clone(), ClientId::new(client_id), client_secret)
            .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
            .set_redirect_uri(redirect))
    }

    /// Gives where to send the browser.
    pub async fn begin(&self, next: String) -> std::result::Result<(Url, Attempt), String> {
        let client = self.client().await?;
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let scopes = self.settings.scopes.iter().filter(|scope| *scope != "openid");
        let (url, state, nonce) = client
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes.cloned().map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let state = state.into_secret();
        let nonce = nonce.secret().clone();
        let verifier = verifier.into_secret();
        Ok((url, Attempt { state, nonce, verifier, next }))
    }

    /// Gives a person who has a role.
    pub async fn finish(&self, attempt: &Attempt, code: String) -> std::result::Result<Person, String> {
        let client = self.client().await?;
        let Settings { client_id, rules, .. } = &self.settings;
        let exchange =
            client.exchange_code(AuthorizationCode::new(code)).map_err(|error| in_words(&error))?;
        let tokens = exchange
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()))
            .request_async(&self.provider);
        let tokens = tokens.await.map_err(|error| match error {
            // The parser's message could quote a token.
            openidconnect::RequestTokenError::Parse(..) => {
                "the provider's reply holds no ID token that can be read".into()
            }
            error => format!("the provider gave no token: {}", in_words(&error)),
        })?;
        let token = tokens.id_token().ok_or("the provider gave no ID token")?.to_string();
        let nonce = Nonce::new(attempt.nonce.clone());
        let mut claims =
            self.claims(&token, std::slice::from_ref(client_id), Some(&nonce)).await.map_err(<&str>::from)?;
        if rules.memberships(&claims).is_none() {
            let mut more = self.user_info(&client, &tokens, &claims).await.unwrap_or_default();
            json_patch::merge(&mut more, &claims);
            claims = more;
        }
        let person = rules.person(&claims);
        rules.role(&person).map(|_| person).ok_or_else(|| rules.why_no_role(&claims))
    }

    /// Some providers keep all but the subject out of the ID token.
    async fn user_info(&self, client: &Client, tokens: &CoreTokenResponse, claims: &Value) -> Option<Value> {
        let subject = SubjectIdentifier::new(claims["sub"].as_str()?.into());
        let request = client.user_info(tokens.access_token().clone(), Some(subject)).ok()?;
        let found: std::result::Result<UserInfoClaims<OtherClaims, CoreGenderClaim>, _> =
            request.request_async(&self.provider).await;
        found
            .inspect_err(|error| tracing::warn!(%error, "cannot read the provider's user info"))
            .ok()
            .map(|it| json!(it))
    }

    async fn claims(
        &self,
        token: &str,
        audiences: &[String],
        nonce: Option<&Nonce>,
    ) -> std::result::Result<Value, Flaw> {
        let provider = self.provider.metadata(KEYS_KEPT).await.map_err(|_| Flaw::NoKeys)?;
        match verify(token, &provider, audiences, nonce) {
            // The provider may have a new key.
            Err(Flaw::Signature) => {
                let provider = self.provider.metadata(SHORTEST_GAP).await.map_err(|_| Flaw::NoKeys)?;
                verify(token, &provider, audiences, nonce)
            }
            result => result,
        }
    }

    /// The bearer of a JWT.
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        let Settings { audiences, rules, .. } = &self.settings;
        let claims = self.claims(token, audiences, None).await.map_err(|flaw| Error::BadJwt(flaw.into()))?;
        let mut caller = self
            .caller(&rules.person(&claims))
            .ok_or_else(|| Error::Forbidden(rules.why_no_role(&claims)))?;
        caller.token.expires_at =
            claims["exp"].as_i64().and_then(|second| Timestamp::from_second(second).ok());
        Ok(caller)
    }

    /// Makes a caller of a person, with the role that the configuration gives them now.
    pub fn caller(&self, person: &Person) -> Option<Caller> {
        let role = self.settings.rules.role(person).filter(|_| person.issuer == *self.settings.issuer)?;
        Some(Caller::internal(&person.actor(), role))
    }

    /// Checks for `nodeherd doctor` that the provider answers and has keys.
    pub async fn check(&self) -> anyhow::Result<()> {
        let metadata = self.provider.metadata(KEYS_KEPT).await.map_err(anyhow::Error::msg)?;
        anyhow::ensure!(!metadata.jwks().keys().is_empty(), "the provider publishes no key");
        Ok(())
    }
}
