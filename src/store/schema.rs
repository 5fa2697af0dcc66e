//! The PostgreSQL schema that holds an installation.
//!
//! The search path can come to mean another schema at any time, as when one is made with the user's name. So it is
//! read once, and each connection is then told the schema itself.

use sqlx::PgConnection;

use super::Result;

#[derive(Clone)]
pub(super) struct Schema {
    pub oid: i32,
    name: String,
}

impl Schema {
    /// Pins the first schema on the search path that has our tables, or else the first that exists.
    pub async fn choose(connection: &mut PgConnection) -> Result<Option<Self>> {
        let sql = "SELECT pg_namespace.oid::integer, nspname::text
                   FROM unnest(current_schemas(false)) WITH ORDINALITY AS path (name, place)
                   JOIN pg_namespace ON nspname = path.name
                   ORDER BY (SELECT count(*) = 2 FROM pg_class
                             WHERE relnamespace = pg_namespace.oid AND relname IN ('leader', 'node_groups')) DESC, place
                   LIMIT 1";
        let Some((oid, name)) = sqlx::query_as(sql).fetch_optional(&mut *connection).await? else {
            return Ok(None);
        };
        let schema = Self { oid, name };
        schema.pin(connection).await?;
        Ok(Some(schema))
    }

    pub async fn pin(&self, connection: &mut PgConnection) -> sqlx::Result<()> {
        let query = sqlx::query("SELECT set_config('search_path', quote_ident($1), false)");
        query.bind(&self.name).execute(connection).await.map(drop)
    }
}
