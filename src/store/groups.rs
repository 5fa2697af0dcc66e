use super::{
    Result, Tx,
    sql::{FleetTotals, args, json},
};
use crate::model::{Group, GroupName, MachineTypeName};

impl Tx {
    pub async fn group(&mut self, name: &GroupName) -> Result<Option<Group>> {
        self.doc("SELECT doc FROM node_groups WHERE name = $1", args![name.as_str()]).await
    }

    /// By name.
    pub async fn groups(&mut self, after: &str, limit: u32) -> Result<Vec<Group>> {
        self.docs("SELECT doc FROM node_groups WHERE name > $1 ORDER BY name LIMIT $2", args![after, limit])
            .await
    }

    pub async fn all_groups(&mut self) -> Result<Vec<Group>> {
        self.groups("", u32::MAX).await
    }

    pub(crate) async fn group_names(&mut self) -> Result<Vec<GroupName>> {
        self.names::<GroupName, _>("SELECT string_agg(name, ' ') FROM node_groups", args![]).await
    }

    pub async fn has_group_scaled_by(&mut self, scaled_by: crate::model::ScaledBy) -> Result<bool> {
        self.exists("node_groups WHERE scaled_by = $1", args![scaled_by.to_string()]).await
    }

    /// The targets of all groups, added up by machine type.
    pub async fn targets(&mut self) -> Result<Vec<(MachineTypeName, u32)>> {
        let sql = "SELECT machine_type, CAST(sum(target) AS BIGINT) FROM node_groups GROUP BY machine_type";
        self.rows(sql, args![], |row| Ok((row.text(0)?.into(), row.integer(1)?))).await
    }

    /// Those with VMs whose size follows their pods.
    pub(crate) async fn sized_groups(&mut self) -> Result<Vec<Group>> {
        self.docs("SELECT doc FROM node_groups WHERE is_sized = 1", args![]).await
    }

    pub async fn save_group(&mut self, group: &Group) -> Result<()> {
        self.save_group_over(None, group).await
    }

    /// Saves a statement if `stored` shows that the group's size is as it was.
    pub(crate) async fn save_group_over(&mut self, stored: Option<&Group>, group: &Group) -> Result<()> {
        let sql = "INSERT INTO node_groups (name, machine_type, target, doc, scaled_by, is_sized, is_backed_off)
                   VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT (name) DO UPDATE
                   SET machine_type = $2, target = $3, doc = $4, scaled_by = $5, is_sized = $6, is_backed_off = $7";
        let values = args![
            group.name().as_str(),
            group.definition.machine_type.as_str(),
            group.target,
            json(group)?,
            group.definition.scaled_by.to_string(),
            group.sized.is_some(),
            !group.backoff.is_empty() || group.pool_backoff.is_some(),
        ];
        self.run_with(FleetTotals::Unchanged, sql, values).await?;
        self.is_news = true;
        if stored.is_none_or(|stored| (stored.target, stored.ready) != (group.target, group.ready)) {
            self.sample_size(group, crate::system::clock::now()).await?;
        }
        Ok(())
    }

    pub async fn delete_group(&mut self, name: &GroupName) -> Result<()> {
        for sql in ["DELETE FROM node_groups WHERE name = $1", "DELETE FROM sizes WHERE group_name = $1"] {
            self.run(sql, args![name.as_str()]).await?;
        }
        Ok(())
    }
}
