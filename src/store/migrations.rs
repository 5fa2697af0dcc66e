//! The files of `migrations/`. A test checks that these lists match the folders.

use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

/// The format's number, its description and its SQL.
type Format = (i64, &'static str, &'static str);

pub(super) const SQLITE: &[Format] = &[
    (1, "initial", include_str!("../../migrations/0001_initial.sql")),
    (2, "record fields", include_str!("../../migrations/0002_record_fields.sql")),
    (3, "two stores", include_str!("../../migrations/0003_two_stores.sql")),
    (4, "seen data", include_str!("../../migrations/0004_seen_data.sql")),
];

pub(super) const POSTGRES: &[Format] = &[
    (3, "initial", include_str!("../../migrations/postgres/0003_initial.sql")),
    (4, "seen data", include_str!("../../migrations/postgres/0004_seen_data.sql")),
];

pub(super) const CURRENT: i64 = SQLITE.len() as i64;

pub(super) fn check_format(found: i64) -> super::Result<()> {
    if found > CURRENT { Err(super::StoreError::TooNew { found, known: CURRENT }) } else { Ok(()) }
}

pub(super) fn migrator(formats: &[Format]) -> Migrator {
    let migration = |&(version, description, sql): &Format| {
        Migration::new(version, description.into(), MigrationType::Simple, sql.into_sql_str(), false)
    };
    Migrator::with_migrations(formats.iter().map(migration).collect())
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::{from_value, json};

    use super::*;
    use crate::{
        model::{Backoff, Definition, FailureCode, Group, ScaledBy, Seen, StepName, StepState, Totals, Vm},
        store::{Store, Tx, sql::args},
    };

    async fn derived_columns(tx: &mut Tx) -> Vec<String> {
        let sql = "SELECT json_array(name, scaled_by, is_sized, is_backed_off) FROM node_groups
                   UNION ALL SELECT json_array(name, host, image_build, joined_at) FROM vms ORDER BY 1";
        tx.rows(sql, args![], |row| Ok(row.text(0)?.to_owned())).await.unwrap()
    }

    #[tokio::test]
    async fn format_3_fills_its_columns_as_a_save_does() {
        let mut tx = Store::in_memory().await.unwrap().write().await.unwrap();
        let now = Timestamp::UNIX_EPOCH;
        let plain = |name: &str| Group::new(Definition { name: name.into(), ..Definition::default() }, now);
        let backoff =
            Backoff { rounds: 1, since: now, until: now, code: FailureCode::JoinTimeout, message: "".into() };
        let mut sized = Group { sized: Some(Totals::default()), ..plain("sized") };
        sized.definition.scaled_by = ScaledBy::PendingPods;
        for group in [
            plain("plain"),
            sized,
            Group { backoff: [("a".into(), backoff.clone())].into(), ..plain("zone") },
            Group { pool_backoff: Some(backoff), ..plain("pool") },
        ] {
            tx.save_group(&group).await.unwrap();
        }
        let mut vms =
            ["new", "joined"].map(|name| Vm::requested(name.into(), &plain("plain").definition, now));
        let build =
            json!({"name": "a", "checksum": format!("sha256:{:064}", 0), "format": "raw", "size": "1Gi"});
        vms[1].host = Some("pve1".into());
        let machine = json!({"cpus": 1, "memory": "1Gi", "disk": "1Gi"});
        let revision = json!({"version": 1, "group": {}, "surroundings": {}});
        let build = json!({"machine": machine, "image_build": build, "kubernetes_version": "1.34",
            "startup_taints": [], "mounts": [], "revision": revision});
        vms[1].build = from_value(build).unwrap();
        vms[1].steps.reach(StepName::NodeReady, now);
        vms[1].steps.end(StepState::Done, now);
        tx.save_vms([].iter(), &vms).await.unwrap();
        let saved = derived_columns(&mut tx).await;
        assert!(saved[0].starts_with(r#"["joined""#) && !saved[0].contains("null"), "{saved:?}");

        let emptying = [
            "UPDATE node_groups SET scaled_by = NULL, is_sized = 7, is_backed_off = 7",
            "UPDATE vms SET host = '', image_build = '', joined_at = ''",
            // Format 3 kept the image's build beside the VM's.
            "UPDATE vms SET doc = json_set(doc, '$.image_build', doc -> '$.build.image_build') WHERE name = 'joined'",
        ];
        let filling = SQLITE[2].2.split(';').map(str::trim).filter(|sql| sql.starts_with("UPDATE"));
        for sql in emptying.into_iter().chain(filling) {
            tx.run(sql, args![]).await.unwrap();
        }
        assert_eq!(derived_columns(&mut tx).await, saved);
    }

    #[tokio::test]
    async fn format_4_moves_the_volumes_that_a_record_has_seen() {
        let mut tx = Store::in_memory().await.unwrap().write().await.unwrap();
        let now = Timestamp::UNIX_EPOCH;
        let group = Group::new(Definition { name: "db".into(), ..Definition::default() }, now);
        tx.save_group(&group).await.unwrap();
        let vms = ["deleted", "plain", "seen"].map(|name| Vm::requested(name.into(), &group.definition, now));
        tx.save_vms([].iter(), &vms).await.unwrap();
        let docs = async |tx: &mut Tx| -> Vec<String> {
            let sql = "SELECT doc FROM vms ORDER BY name";
            tx.rows(sql, args![], |row| Ok(row.text(0)?.to_owned())).await.unwrap()
        };
        let saved = docs(&mut tx).await;
        let as_format_3 = [
            "DROP TABLE seen_data",
            "UPDATE vms SET doc = json_set(doc, '$.seen_volumes', json_array('a', 'b')) WHERE name != 'plain'",
            "UPDATE vms SET phase = 'Deleted' WHERE name = 'deleted'",
        ];
        for sql in as_format_3.into_iter().chain(SQLITE[3].2.trim().split_terminator(';')) {
            tx.run(sql, args![]).await.unwrap();
        }
        let seen = ["a", "b"].map(|volume| Seen::Matched(volume.into(), Timestamp::UNIX_EPOCH));
        assert_eq!(tx.seen_data().await.unwrap(), [("seen".into(), seen.into())]);
        assert_eq!(docs(&mut tx).await, saved);
        assert_eq!(tx.counter().await.unwrap().value, 1);
    }

    #[tokio::test]
    async fn the_list_is_the_folder() {
        let facts = |migrator: Migrator| -> Vec<_> {
            migrator
                .iter()
                .map(|it| (it.version, it.description.clone(), it.checksum.clone(), it.no_tx))
                .collect()
        };
        for (formats, folder) in [(SQLITE, "migrations"), (POSTGRES, "migrations/postgres")] {
            assert_eq!(
                facts(migrator(formats)),
                facts(Migrator::new(std::path::Path::new(folder)).await.unwrap())
            );
            assert_eq!(formats.last().unwrap().0, SQLITE.len() as i64, "each format needs a file for both");
        }
    }
}
