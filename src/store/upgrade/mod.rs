//! The step of format 4 that SQL cannot take: it rewrites the records of groups and VMs.
//!
//! The format's SQL leaves a mark, and this step removes it in the transaction that does the work.

mod departures;

use serde_json::Value;

use self::departures::GroupContext;
use super::{
    Result, Store, Tx,
    sql::{args, json},
};

const PAGE: u32 = 1000;

/// A row's key and its record. A record that is no JSON is left as it is, for whoever reads it to report.
type Record = (String, Value);

impl Store {
    pub(super) async fn upgrade_records(&self) -> Result<()> {
        if !self.read().await?.has_old_records().await? {
            return Ok(());
        }
        let mut tx = self.write().await?;
        let groups = tx.records("SELECT name, doc FROM node_groups", args![]).await?;
        for (name, group) in groups {
            tx.upgrade_group(&name, group).await?;
        }
        tx.upgrade_deleted_vms().await?;
        tx.upgrade_replies().await?;
        tx.run("DELETE FROM settings WHERE key = 'old_records'", args![]).await?;
        tx.commit().await
    }
}

impl Tx {
    pub(super) async fn has_old_records(&mut self) -> Result<bool> {
        self.exists("settings WHERE key = 'old_records'", args![]).await
    }

    async fn records(&mut self, sql: &str, args: Vec<super::sql::Arg>) -> Result<Vec<Record>> {
        self.rows(sql, args, |row| Ok((row.text(0)?.to_owned(), row.doc(1).unwrap_or_default()))).await
    }

    async fn upgrade_group(&mut self, name: &str, mut group: Value) -> Result<()> {
        let sql = "SELECT name, doc FROM vms WHERE group_name = $1 AND phase != 'Deleted'";
        let vms = self.records(sql, args![name]).await?;
        let context = GroupContext::take(&mut group, vms.iter().map(|(_, vm)| vm));
        if let Some(target) = group["target"].as_i64() {
            let sql = "UPDATE node_groups SET doc = $2, target = $3 WHERE name = $1";
            self.run(sql, args![name, json(&group)?, target]).await?;
        }
        self.upgrade_vms(vms, &context).await
    }

    async fn upgrade_deleted_vms(&mut self) -> Result<()> {
        let sql = "SELECT name, doc FROM vms WHERE phase = 'Deleted' AND name > $1 ORDER BY name LIMIT $2";
        let mut after = String::new();
        loop {
            let page = self.records(sql, args![after.as_str(), PAGE]).await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after.clone_from(last);
            self.upgrade_vms(page, &GroupContext::default()).await?;
        }
    }

    async fn upgrade_vms(&mut self, vms: Vec<Record>, context: &GroupContext) -> Result<()> {
        for (name, mut vm) in vms.into_iter().filter(|(_, vm)| vm.is_object()) {
            context.upgrade(&mut vm);
            self.run("UPDATE vms SET doc = $2 WHERE name = $1", args![name.as_str(), json(&vm)?]).await?;
        }
        Ok(())
    }

    /// A reply that holds a group can be read as it is.
    async fn upgrade_replies(&mut self) -> Result<()> {
        let read = |row: &super::sql::Row| {
            Ok((row.text(0)?.to_owned(), row.text(1)?.to_owned(), row.doc::<Value>(2)?))
        };
        let replies = self.rows("SELECT actor, key, doc FROM replies", args![], read).await?;
        for (actor, key, mut vm) in replies.into_iter().filter(|(.., reply)| reply["provider_id"].is_string())
        {
            GroupContext::default().upgrade(&mut vm);
            let sql = "UPDATE replies SET doc = $3 WHERE actor = $1 AND key = $2";
            self.run(sql, args![actor.as_str(), key.as_str(), json(&vm)?]).await?;
        }
        Ok(())
    }
}
