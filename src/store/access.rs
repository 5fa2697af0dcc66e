//! Tokens, sessions, and the replies kept for idempotency keys.

use jiff::Timestamp;
use serde_json::Value;
use sqlx::types::Json;

use super::{Result, Tx, unwrap_all};
use crate::model::{SecretHash, Token};

pub struct StoredReply {
    pub request_hash: String,
    pub reply: Value,
}

impl Tx {
    pub async fn token(&mut self, hash: &SecretHash) -> Result<Option<Token>> {
        let query = sqlx::query_scalar("SELECT doc FROM tokens WHERE hash = ?").bind(&hash.0);
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(token)| token))
    }

    /// By name.
    pub async fn tokens(&mut self, after: &str, limit: u32) -> Result<Vec<Token>> {
        let query = sqlx::query_scalar("SELECT doc FROM tokens WHERE name > ? ORDER BY name LIMIT ?");
        Ok(unwrap_all(query.bind(after).bind(limit).fetch_all(&mut *self.sql).await?))
    }

    /// False if the name is taken.
    pub async fn add_token(&mut self, token: &Token, hash: &SecretHash) -> Result<bool> {
        let query = sqlx::query("INSERT OR IGNORE INTO tokens (name, hash, doc) VALUES (?, ?, ?)");
        let done = query.bind(&token.name).bind(&hash.0).bind(Json(token)).execute(&mut *self.sql).await?;
        Ok(done.rows_affected() > 0)
    }

    pub(crate) async fn note_token_use(&mut self, hash: &SecretHash, at: Timestamp) -> Result<()> {
        let query = sqlx::query("UPDATE tokens SET doc = json_set(doc, '$.lastUsedAt', ?) WHERE hash = ?");
        Ok(query.bind(at.to_string()).bind(&hash.0).execute(&mut *self.sql).await.map(drop)?)
    }

    pub async fn delete_token(&mut self, name: &str) -> Result<Option<Token>> {
        let query = sqlx::query_scalar("DELETE FROM tokens WHERE name = ? RETURNING doc").bind(name);
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(token)| token))
    }

    /// The hash of the token that the session was opened with.
    pub async fn session(&mut self, hash: &SecretHash, now: Timestamp) -> Result<Option<SecretHash>> {
        let query = sqlx::query_scalar("SELECT token_hash FROM sessions WHERE hash = ? AND expires > ?");
        Ok(query
            .bind(&hash.0)
            .bind(now.as_millisecond())
            .fetch_optional(&mut *self.sql)
            .await?
            .map(SecretHash))
    }

    pub async fn add_session(
        &mut self,
        hash: &SecretHash,
        token: &SecretHash,
        expires: Timestamp,
    ) -> Result<()> {
        let query = sqlx::query("INSERT INTO sessions (hash, token_hash, expires) VALUES (?, ?, ?)");
        query.bind(&hash.0).bind(&token.0).bind(expires.as_millisecond()).execute(&mut *self.sql).await?;
        Ok(())
    }

    pub async fn delete_session(&mut self, hash: &SecretHash) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = ?").bind(&hash.0).execute(&mut *self.sql).await?;
        Ok(())
    }

    pub async fn reply(&mut self, actor: &str, key: &str) -> Result<Option<StoredReply>> {
        let query = sqlx::query_as("SELECT request_hash, doc FROM replies WHERE actor = ? AND key = ?");
        let row = query.bind(actor).bind(key).fetch_optional(&mut *self.sql).await?;
        Ok(row.map(|(request_hash, Json(reply))| StoredReply { request_hash, reply }))
    }

    pub async fn save_reply(
        &mut self,
        actor: &str,
        key: &str,
        reply: &StoredReply,
        now: Timestamp,
    ) -> Result<()> {
        sqlx::query("INSERT INTO replies (actor, key, request_hash, time, doc) VALUES (?, ?, ?, ?, ?)")
            .bind(actor)
            .bind(key)
            .bind(&reply.request_hash)
            .bind(now.as_millisecond())
            .bind(Json(&reply.reply))
            .execute(&mut *self.sql)
            .await?;
        Ok(())
    }
}
