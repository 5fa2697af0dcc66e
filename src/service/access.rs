//! Tokens, sessions and sign-in links.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use jiff::Timestamp;

use super::{Error, Page, Paging, Request, Result, Service};
use crate::{
    model::{
        Caller, ENVIRONMENT_TOKEN, Event, EventReason, GroupName, Person, Role, SecretHash, Token,
        check_name, did_you_mean,
    },
    system::clock,
};

pub const SESSION_LIFETIME: Duration = Duration::from_hours(12);

const MAX_OPEN_LINKS: usize = 1000;
const LINK_LIFETIME: Duration = Duration::from_mins(15);

/// By the hash of its code: the token that a link stands for, and when it expires.
pub(super) type SignInLinks = Mutex<HashMap<SecretHash, (SecretHash, Timestamp)>>;

const USE_PRECISION: Duration = Duration::from_mins(1);

/// The tokens whose use was noted within that time, and when.
pub(super) type NotedUses = Mutex<HashMap<SecretHash, Timestamp>>;

pub fn new_secret() -> String {
    format!("nh_{}", hex::encode(rand::random::<[u8; 24]>()))
}

/// A session made from a JWT would outlive it.
fn check_has_token(caller: &Caller) -> Result<()> {
    let rule =
        "this needs one of nodeherd's own tokens; in the dashboard, sign in through the identity provider";
    caller.has_token().then_some(()).ok_or_else(|| Error::Forbidden(rule.into()))
}

impl Service {
    pub async fn authenticate(&self, token: &str) -> Result<Caller> {
        self.caller(SecretHash::of(token)).await
    }

    /// Fails once the caller's token has expired or been deleted.
    pub async fn reauthenticate(&self, caller: &Caller) -> Result<()> {
        if caller.has_token() {
            self.caller(caller.token_hash.clone()).await.map(drop)
        } else if caller.token.expires_at > Some(clock::now()) {
            Ok(())
        } else {
            Err(Error::Unauthorized)
        }
    }

    async fn caller(&self, token_hash: SecretHash) -> Result<Caller> {
        let token = if self.environment_token.as_ref() == Some(&token_hash) {
            Token::new(ENVIRONMENT_TOKEN, Role::Admin, Timestamp::UNIX_EPOCH)
        } else {
            // A database that is behind may have a token that was deleted.
            self.observed.counter_checked().await;
            self.store.read().await?.token(&token_hash).await?.ok_or(Error::Unauthorized)?
        };
        if token.has_expired(clock::now()) {
            return Err(Error::Unauthorized);
        }
        if token.name != ENVIRONMENT_TOKEN {
            self.note_use(&token_hash);
        }
        Ok(Caller { token, token_hash })
    }

    /// In the background, so that a read neither waits for a write nor fails with one.
    fn note_use(&self, token: &SecretHash) {
        let mut noted = self.noted_uses.lock().unwrap_or_else(PoisonError::into_inner);
        let now = clock::now();
        let is_recent = |at: &Timestamp| now.duration_since(*at).unsigned_abs() < USE_PRECISION;
        if noted.get(token).is_some_and(is_recent) {
            return;
        }
        noted.retain(|_, at| is_recent(at));
        noted.insert(token.clone(), now);
        let store = self.store.clone();
        let token = token.clone();
        let write = async move {
            let mut tx = store.write().await?;
            tx.note_token_use(&token, now).await?;
            tx.commit().await
        };
        tokio::spawn(async {
            write.await.inspect_err(|error| tracing::warn!(%error, "cannot note a token's use"))
        });
    }

    /// A token may be made before its group, so this is no fault.
    pub(crate) async fn token_warnings(&self, token: &Token) -> Result<Vec<String>> {
        let known = self.store.read().await?.group_names().await?;
        let warn = |name: &GroupName| {
            format!(
                "there is no node group `{name}` yet{}",
                did_you_mean(name.as_str(), known.iter().map(GroupName::as_str))
            )
        };
        Ok(token.groups.iter().filter(|name| !known.contains(name)).map(warn).collect())
    }

    /// Gives the token and, this once, its secret.
    pub async fn create_token(&self, request: &Request, token: Token) -> Result<(Token, String)> {
        if request.idempotency.is_some() {
            return Err(Error::invalid(
                "Idempotency-Key",
                "a token's secret is not kept, so its reply cannot be repeated",
            ));
        }
        self.change(request, Role::Admin, async |change| {
            let Token { name, role, groups, .. } = &token;
            if token.has_expired(change.now) {
                return Err(Error::invalid("expiresAt", "must be in the future"));
            }
            check_name(name).map_err(|rule| Error::invalid("name", rule))?;
            if !groups.is_empty() && *role != Role::Scaler {
                return Err(Error::invalid("groups", "only a scaler can be limited to groups"));
            }
            let secret = new_secret();
            if !change.tx.add_token(&token, &SecretHash::of(&secret)).await? {
                return Err(Error::TokenExists(token.name));
            }
            change.record(
                change.event(EventReason::TokenCreated, format!("created token {name} with the role {role}")),
            );
            Ok((token, if request.dry_run { String::new() } else { secret }))
        })
        .await
    }

    /// Its sessions end with it.
    pub async fn delete_token(&self, request: &Request, name: &str) -> Result<Token> {
        self.change(request, Role::Admin, async |change| {
            let token =
                change.tx.delete_token(name).await?.ok_or_else(|| Error::TokenNotFound(name.into()))?;
            change.record(change.event(EventReason::TokenDeleted, format!("deleted token {name}")));
            Ok(token)
        })
        .await
    }

    pub async fn tokens(&self, caller: &Caller, paging: &Paging) -> Result<Page<Token>> {
        if !caller.is(Role::Admin) {
            return Err(Error::needs(Role::Admin, "this"));
        }
        let tokens = self.store.read().await?.tokens(&paging.after, paging.limit + 1).await?;
        Ok(paging.cut(tokens, |token| token.name.clone()))
    }

    /// Gives the session's secret.
    pub async fn open_session(&self, caller: &Caller) -> Result<String> {
        check_has_token(caller)?;
        let secret = new_secret();
        let mut tx = self.store.write().await?;
        tx.add_session(&SecretHash::of(&secret), &caller.token_hash, clock::now() + SESSION_LIFETIME).await?;
        tx.commit().await?;
        Ok(secret)
    }

    /// Gives the session's secret.
    pub(crate) async fn sign_in_person(
        &self,
        person: &Person,
        role: Role,
        lifetime: Duration,
    ) -> Result<String> {
        let secret = new_secret();
        let now = clock::now();
        let mut tx = self.store.write().await?;
        tx.add_signed_in_person(&SecretHash::of(&secret), person, now + lifetime).await?;
        let message = format!("with the role {role}, as the provider's subject {}", person.subject);
        tx.add_events(&[Event::new(now, EventReason::SignedIn, message).by(person.actor())]).await?;
        tx.commit().await?;
        Ok(secret)
    }

    pub(crate) async fn signed_in_person(&self, secret: &str) -> Result<Option<Person>> {
        Ok(self.store.read().await?.signed_in_person(&SecretHash::of(secret), clock::now()).await?)
    }

    pub async fn resume_session(&self, secret: &str) -> Result<Caller> {
        let token_hash = self.store.read().await?.session(&SecretHash::of(secret), clock::now()).await?;
        self.caller(token_hash.ok_or(Error::Unauthorized)?).await
    }

    pub async fn close_session(&self, secret: &str) -> Result<()> {
        let mut tx = self.store.write().await?;
        tx.delete_session(&SecretHash::of(secret)).await?;
        Ok(tx.commit().await?)
    }

    /// Gives a code that signs `caller` in once.
    pub fn new_sign_in_code(&self, caller: &Caller) -> Result<String> {
        check_has_token(caller)?;
        let code = new_secret();
        let now = clock::now();
        let mut links = self.sign_in_links.lock().unwrap_or_else(PoisonError::into_inner);
        links.retain(|_, (_, expires)| *expires > now);
        if links.values().filter(|(token, _)| *token == caller.token_hash).count() >= MAX_OPEN_LINKS {
            return Err(Error::TooManyRequests(format!(
                "this token has {MAX_OPEN_LINKS} unused sign-in links"
            )));
        }
        links.insert(SecretHash::of(&code), (caller.token_hash.clone(), now + LINK_LIFETIME));
        Ok(code)
    }

    pub async fn redeem_sign_in_code(&self, code: &str) -> Result<Caller> {
        let link =
            self.sign_in_links.lock().unwrap_or_else(PoisonError::into_inner).remove(&SecretHash::of(code));
        let (token_hash, _) =
            link.filter(|(_, expires)| *expires > clock::now()).ok_or(Error::Unauthorized)?;
        self.caller(token_hash).await
    }
}
