//! The files of `migrations/`. sqlx's macro would list them, but it has SQLite and tokio compiled a second time.

use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// The description and the SQL of each format, from 1 on.
const FORMATS: &[(&str, &str)] = &[
    ("initial", include_str!("../../migrations/0001_initial.sql")),
    ("record fields", include_str!("../../migrations/0002_record_fields.sql")),
];

pub(super) const LATEST_FORMAT: i64 = FORMATS.len() as i64;

pub(super) fn migrator() -> Migrator {
    let migration = |(version, (description, sql)): (i64, &(&'static str, &'static str))| {
        Migration::new(version, (*description).into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations((1..).zip(FORMATS).map(migration).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_list_is_the_folder() {
        let facts = |migrator: Migrator| -> Vec<_> {
            migrator
                .iter()
                .map(|it| (it.version, it.description.clone(), it.checksum.clone(), it.no_tx))
                .collect()
        };
        assert_eq!(
            facts(migrator()),
            facts(Migrator::new(std::path::Path::new("migrations")).await.unwrap())
        );
    }
}
