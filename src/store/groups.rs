use sqlx::types::Json;

use super::{Result, Tx, unwrap_all};
use crate::model::{Group, GroupName, MachineTypeName};

impl Tx {
    pub async fn group(&mut self, name: &GroupName) -> Result<Option<Group>> {
        let query = sqlx::query_scalar("SELECT doc FROM node_groups WHERE name = ?").bind(name.as_str());
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(group)| group))
    }

    /// By name.
    pub async fn groups(&mut self, after: &str, limit: u32) -> Result<Vec<Group>> {
        let query = sqlx::query_scalar("SELECT doc FROM node_groups WHERE name > ? ORDER BY name LIMIT ?");
        Ok(unwrap_all(query.bind(after).bind(limit).fetch_all(&mut *self.sql).await?))
    }

    pub async fn all_groups(&mut self) -> Result<Vec<Group>> {
        self.groups("", u32::MAX).await
    }

    pub(crate) async fn group_names(&mut self) -> Result<Vec<GroupName>> {
        let query = sqlx::query_scalar("SELECT json_group_array(name) FROM node_groups");
        Ok(query.fetch_one(&mut *self.sql).await.map(|Json(names)| names)?)
    }

    pub async fn has_group_scaled_by(&mut self, scaled_by: crate::model::ScaledBy) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM node_groups WHERE doc ->> '$.definition.scaledBy' = ?)";
        Ok(sqlx::query_scalar(sql).bind(scaled_by.to_string()).fetch_one(&mut *self.sql).await?)
    }

    /// The targets of all groups, added up by machine type.
    pub async fn targets(&mut self) -> Result<Vec<(MachineTypeName, u32)>> {
        let query = sqlx::query_as("SELECT machine_type, sum(target) FROM node_groups GROUP BY machine_type");
        let rows: Vec<(String, u32)> = query.fetch_all(&mut *self.sql).await?;
        Ok(rows.into_iter().map(|(machine_type, target)| (machine_type.into(), target)).collect())
    }

    /// Those with VMs whose size follows their pods.
    pub(crate) async fn sized_groups(&mut self) -> Result<Vec<Group>> {
        let query = sqlx::query_scalar("SELECT doc FROM node_groups WHERE doc -> '$.sized' IS NOT NULL");
        Ok(unwrap_all(query.fetch_all(&mut *self.sql).await?))
    }

    pub async fn save_group(&mut self, group: &Group) -> Result<()> {
        sqlx::query("REPLACE INTO node_groups (name, machine_type, target, doc) VALUES (?, ?, ?, ?)")
            .bind(group.name().as_str())
            .bind(group.definition.machine_type.as_str())
            .bind(group.target)
            .bind(Json(group))
            .execute(&mut *self.sql)
            .await?;
        self.is_news = true;
        self.sample_size(group, crate::system::clock::now()).await
    }

    pub async fn delete_group(&mut self, name: &GroupName) -> Result<()> {
        for sql in ["DELETE FROM node_groups WHERE name = ?", "DELETE FROM sizes WHERE group_name = ?"] {
            sqlx::query(sql).bind(name.as_str()).execute(&mut *self.sql).await?;
        }
        Ok(())
    }
}
