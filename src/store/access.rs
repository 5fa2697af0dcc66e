//! Tokens, sessions, and the replies kept for idempotency keys.

use jiff::Timestamp;
use serde_json::Value;

use super::{
    Result, Tx,
    sql::{args, json},
};
use crate::model::{Person, SecretHash, Token};

pub struct StoredReply {
    pub request_hash: String,
    pub reply: Value,
}

impl Tx {
    pub async fn token(&mut self, hash: &SecretHash) -> Result<Option<Token>> {
        self.doc("SELECT doc FROM tokens WHERE hash = $1", args![&*hash.0]).await
    }

    /// By name.
    pub async fn tokens(&mut self, after: &str, limit: u32) -> Result<Vec<Token>> {
        self.docs("SELECT doc FROM tokens WHERE name > $1 ORDER BY name LIMIT $2", args![after, limit]).await
    }

    pub(crate) async fn hashed_tokens(&mut self) -> Result<Vec<(SecretHash, Token)>> {
        self.rows("SELECT hash, doc FROM tokens", args![], |row| {
            Ok((SecretHash(row.text(0)?.into()), row.doc(1)?))
        })
        .await
    }

    /// False if the name is taken.
    pub async fn add_token(&mut self, token: &Token, hash: &SecretHash) -> Result<bool> {
        let sql = "INSERT INTO tokens (name, hash, doc) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING";
        Ok(self.run(sql, args![&*token.name, &*hash.0, json(token)?]).await? > 0)
    }

    pub(crate) async fn note_token_use(&mut self, hash: &SecretHash, at: Timestamp) -> Result<()> {
        let Some(token) = self.token(hash).await? else { return Ok(()) };
        let used = json(&Token { last_used_at: Some(at), ..token })?;
        self.run("UPDATE tokens SET doc = $1 WHERE hash = $2", args![used, &*hash.0]).await.map(drop)
    }

    pub async fn delete_token(&mut self, name: &str) -> Result<Option<Token>> {
        self.run_returning("DELETE FROM tokens WHERE name = $1 RETURNING doc", args![name]).await
    }

    /// The hash of the token that the session was opened with.
    pub async fn session(&mut self, hash: &SecretHash, now: Timestamp) -> Result<Option<SecretHash>> {
        let sql = "SELECT token_hash FROM sessions WHERE hash = $1 AND expires > $2 AND person IS NULL";
        Ok(self.text(sql, args![&*hash.0, now]).await?.map(SecretHash))
    }

    pub async fn add_session(
        &mut self,
        hash: &SecretHash,
        token: &SecretHash,
        expires: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO sessions (hash, token_hash, expires) VALUES ($1, $2, $3)";
        self.run(sql, args![&*hash.0, &*token.0, expires]).await.map(drop)
    }

    pub(crate) async fn signed_in_person(
        &mut self,
        hash: &SecretHash,
        now: Timestamp,
    ) -> Result<Option<Person>> {
        let sql = "SELECT person FROM sessions WHERE hash = $1 AND expires > $2 AND person IS NOT NULL";
        self.doc(sql, args![&*hash.0, now]).await
    }

    pub(crate) async fn add_signed_in_person(
        &mut self,
        hash: &SecretHash,
        person: &Person,
        expires: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO sessions (hash, token_hash, expires, person) VALUES ($1, '', $2, $3)";
        self.run(sql, args![&*hash.0, expires, json(person)?]).await.map(drop)
    }

    pub async fn delete_session(&mut self, hash: &SecretHash) -> Result<()> {
        self.run("DELETE FROM sessions WHERE hash = $1", args![&*hash.0]).await.map(drop)
    }

    pub async fn reply(&mut self, actor: &str, key: &str) -> Result<Option<StoredReply>> {
        let sql = "SELECT request_hash, doc FROM replies WHERE actor = $1 AND key = $2";
        let replies = self.rows(sql, args![actor, key], |row| {
            Ok(StoredReply { request_hash: row.text(0)?.into(), reply: row.doc(1)? })
        });
        Ok(replies.await?.pop())
    }

    pub async fn save_reply(
        &mut self,
        actor: &str,
        key: &str,
        reply: &StoredReply,
        now: Timestamp,
    ) -> Result<()> {
        let sql = "INSERT INTO replies (actor, key, request_hash, time, doc) VALUES ($1, $2, $3, $4, $5)";
        self.run(sql, args![actor, key, &*reply.request_hash, now, json(&reply.reply)?]).await.map(drop)
    }
}
