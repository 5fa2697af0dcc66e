use std::collections::HashSet;

use sqlx::{QueryBuilder, types::Json};

use super::{LiveVms, Result, Tx, trends::read_phase, unwrap_all};
use crate::model::{
    Bytes, Fleet, GroupName, HostName, ImageBuild, Phase, Totals, Vm, VmName, ZoneName, ZoneRecord,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct VmFilter {
    pub group: Option<GroupName>,
    /// Without one, every phase but `Deleted`.
    pub phase: Option<Phase>,
    pub provider_id: Option<String>,
    pub zone: Option<ZoneName>,
    pub name_part: Option<String>,
}

impl VmFilter {
    pub fn live_in(group: &GroupName) -> Self {
        Self { group: Some(group.clone()), ..Self::default() }
    }
}

impl Tx {
    pub async fn vm(&mut self, name: &VmName) -> Result<Option<Vm>> {
        let query = sqlx::query_scalar("SELECT doc FROM vms WHERE name = ?").bind(name.as_str());
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(vm)| vm))
    }

    pub async fn vm_with_provider_id(&mut self, id: &str) -> Result<Option<Vm>> {
        let query =
            sqlx::query_scalar("SELECT doc FROM vms WHERE provider_id = ?1 OR stand_in_id = ?1").bind(id);
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(vm)| vm))
    }

    pub(crate) async fn vm_with_address(&mut self, address: std::net::Ipv4Addr) -> Result<Option<Vm>> {
        let query =
            sqlx::query_scalar("SELECT doc FROM vms WHERE static_address = ?").bind(address.to_string());
        Ok(query.fetch_optional(&mut *self.sql).await?.map(|Json(vm)| vm))
    }

    /// Frees the name for the adoption of the machine that has outlived its record.
    pub(crate) async fn drop_deleted_vm(&mut self, name: &VmName) -> Result<()> {
        let query = sqlx::query("DELETE FROM vms WHERE name = ? AND phase = 'Deleted'").bind(name.as_str());
        Ok(query.execute(&mut *self.sql).await.map(drop)?)
    }

    /// The live VMs that are due to leave and cannot yet, by name.
    pub(crate) async fn held_vms(&mut self) -> Result<Vec<Vm>> {
        let sql = "SELECT doc FROM vms WHERE phase IN ('Ready', 'NotReady', 'Stopping', 'Stopped', 'Draining', 'Failed')
                   AND waits_for IN ('DrainBlocked', 'PodNotEvictable', 'ScaleDownDisabled', 'AwaitingReplacement')
                   ORDER BY name";
        Ok(unwrap_all(sqlx::query_scalar(sql).fetch_all(&mut *self.sql).await?))
    }

    /// By name.
    pub async fn vms(&mut self, filter: &VmFilter, after: &str, limit: u32) -> Result<Vec<Vm>> {
        let mut query = QueryBuilder::new("SELECT doc FROM vms WHERE name > ");
        query.push_bind(after);
        match filter.phase {
            Some(phase) => query.push(" AND phase = ").push_bind(phase.to_string()),
            None => query.push(" AND phase != 'Deleted'"),
        };
        if let Some(group) = &filter.group {
            query.push(" AND group_name = ").push_bind(group.as_str());
        }
        if let Some(id) = &filter.provider_id {
            query
                .push(" AND (provider_id = ")
                .push_bind(id)
                .push(" OR stand_in_id = ")
                .push_bind(id)
                .push(")");
        }
        if let Some(zone) = &filter.zone {
            query.push(" AND zone = ").push_bind(zone.as_str());
        }
        if let Some(part) = &filter.name_part {
            query.push(" AND instr(name, ").push_bind(part).push(")");
        }
        query.push(" ORDER BY name LIMIT ").push_bind(limit);
        Ok(unwrap_all(query.build_query_scalar().fetch_all(&mut *self.sql).await?))
    }

    /// A group's VMs that are not `Deleted`.
    pub async fn live_vms(&mut self, group: &GroupName) -> Result<LiveVms> {
        // A reader's other rows may be older than what is kept.
        if let Some(vms) = self.cache_writer.as_ref().and_then(|cache_writer| cache_writer.get(group)) {
            return Ok(vms);
        }

        let vms = LiveVms::new(self.vms(&VmFilter::live_in(group), "", u32::MAX).await?);
        self.cache_writer.iter().for_each(|cache_writer| cache_writer.note_read(group, &vms));
        Ok(vms)
    }

    /// Stores what differs between `before` and `after`, which is the same list with new VMs at its end.
    pub async fn save_vms<'a>(
        &mut self,
        mut before: impl Iterator<Item = &'a Vm>,
        after: &[Vm],
    ) -> Result<()> {
        const INSERT: &str =
            "INSERT INTO vms (zone, phase, phase_since, provider_id, stand_in_id, holds_machine, cpus, memory,
                              static_address, trouble, out_of_date, is_spare, waits_for, doc, group_name, name)
                              VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        const UPDATE: &str =
            "UPDATE vms SET zone = ?, phase = ?, phase_since = ?, provider_id = ?, stand_in_id = ?, holds_machine = ?,
                              cpus = ?, memory = ?, static_address = ?, trouble = ?, out_of_date = ?, is_spare = ?, waits_for = ?, doc = ?
                              WHERE group_name = ? AND name = ?";
        for vm in after {
            let stored = before.next();
            if stored == Some(vm) {
                continue;
            }
            self.is_news = true;

            // A plain INSERT, so that a name that was ever used is refused.
            sqlx::query(if stored.is_some() { UPDATE } else { INSERT })
                .bind(vm.zone.as_str())
                .bind(vm.phase.to_string())
                .bind(vm.phase_since.as_millisecond())
                .bind(&vm.provider_id)
                .bind(&vm.stand_in_id)
                .bind(vm.holds_machine)
                .bind(vm.totals().cpus.cast_signed())
                .bind(vm.totals().memory.0.cast_signed())
                .bind(vm.static_address.map(|address| address.to_string()))
                .bind(vm.trouble())
                .bind(vm.is_active() && vm.drift.is_some())
                .bind(vm.spare.is_some())
                .bind(vm.wait.as_ref().map(|wait| wait.reason.to_string()))
                .bind(Json(vm))
                .bind(vm.group.as_str())
                .bind(vm.name.as_str())
                .execute(&mut *self.sql)
                .await?;
            self.cache_writer.iter_mut().for_each(|cache_writer| cache_writer.note_write(vm));
        }
        Ok(())
    }

    pub async fn fleet(&mut self) -> Result<Fleet> {
        let mut fleet = self.fleet_without_queues().await?;
        let sql = "SELECT zone, waits_for, count(*) FROM vms INDEXED BY pending_vms
                   WHERE phase = 'Pending' AND waits_for IS NOT NULL GROUP BY zone, waits_for";
        let rows: Vec<(String, String, u64)> = sqlx::query_as(sql).fetch_all(&mut *self.sql).await?;
        for (zone, reason, vms) in rows {
            reason
                .parse()
                .into_iter()
                .for_each(|reason| fleet.add_waiting(zone.as_str().into(), reason, vms));
        }
        Ok(fleet)
    }

    /// As [`Self::fleet`], without the counts of Pending VMs.
    pub(crate) async fn fleet_without_queues(&mut self) -> Result<Fleet> {
        let sql = "SELECT zone, phase, is_spare, nodes, cpus, memory FROM holdings WHERE nodes > 0";
        let rows: Vec<(String, String, bool, u64, u64, u64)> =
            sqlx::query_as(sql).fetch_all(&mut *self.sql).await?;
        let mut fleet = Fleet::default();
        for (zone, phase, is_spare, nodes, cpus, memory) in rows {
            let add = if is_spare { Fleet::add_spares } else { Fleet::add };
            add(&mut fleet, zone.into(), read_phase(&phase)?, Totals { nodes, cpus, memory: Bytes(memory) });
        }
        let sql = "SELECT static_address, is_spare FROM vms INDEXED BY taken_addresses WHERE static_address IS NOT NULL";
        let rows: Vec<(String, bool)> = sqlx::query_as(sql).fetch_all(&mut *self.sql).await?;
        for (address, is_spare) in rows {
            let address = address.parse::<std::net::Ipv4Addr>().ok();
            fleet.static_addresses.extend(address);
            fleet.spare_addresses.extend(address.filter(|_| is_spare));
        }
        let zones: Vec<(String, Json<ZoneRecord>)> =
            sqlx::query_as("SELECT name, doc FROM zones").fetch_all(&mut *self.sql).await?;
        zones.into_iter().for_each(|(zone, Json(record))| fleet.add_zone(zone.into(), &record));
        fleet.images = self.images().await?;
        Ok(fleet)
    }

    /// What each group's machines hold in each zone.
    pub(crate) async fn holdings(&mut self) -> Result<Vec<(GroupName, ZoneName, Totals)>> {
        let sql = "SELECT group_name, zone, count(*), sum(cpus), sum(memory) FROM vms
                   WHERE holds_machine = 1 GROUP BY group_name, zone";
        let rows: Vec<(String, String, u64, u64, u64)> =
            sqlx::query_as(sql).fetch_all(&mut *self.sql).await?;
        let read = |(group, zone, nodes, cpus, memory): (String, String, _, _, _)| {
            (group.into(), zone.into(), Totals { nodes, cpus, memory: Bytes(memory) })
        };
        Ok(rows.into_iter().map(read).collect())
    }

    pub(crate) async fn image_builds_in_use(&mut self) -> Result<Vec<ImageBuild>> {
        let sql = "SELECT DISTINCT doc -> '$.image_build' AS build FROM vms WHERE holds_machine = 1 AND build IS NOT NULL";
        Ok(unwrap_all(sqlx::query_scalar(sql).fetch_all(&mut *self.sql).await?))
    }

    /// The zone's VMs that have a machine on a known host, by name.
    pub(crate) async fn vms_by_host(&mut self, zone: &ZoneName) -> Result<Vec<(HostName, VmName)>> {
        let sql = "SELECT doc ->> '$.host' AS host, name FROM vms
                   WHERE holds_machine = 1 AND zone = ? AND host IS NOT NULL ORDER BY name";
        let rows: Vec<(String, String)> =
            sqlx::query_as(sql).bind(zone.as_str()).fetch_all(&mut *self.sql).await?;
        Ok(rows.into_iter().map(|(host, vm)| (host.into(), vm.into())).collect())
    }

    /// The VMs, in any zone, whose machine exists or may come to exist.
    pub async fn machine_holders(&mut self) -> Result<HashSet<VmName>> {
        let query = sqlx::query_scalar("SELECT json_group_array(name) FROM vms WHERE holds_machine = 1");
        Ok(query.fetch_one(&mut *self.sql).await.map(|Json(names)| names)?)
    }

    /// Of a group's live VMs, outside its warm pool.
    pub async fn provider_ids(&mut self, group: &GroupName) -> Result<Vec<(String, Phase)>> {
        let sql = "SELECT phase, group_concat(provider_id, ' ') FROM vms INDEXED BY live_vms_by_place
                   WHERE group_name = ? AND phase != 'Deleted' AND NOT is_spare GROUP BY zone, phase";
        let rows: Vec<(String, String)> =
            sqlx::query_as(sql).bind(group.as_str()).fetch_all(&mut *self.sql).await?;
        let mut all = Vec::new();
        for (phase, ids) in rows {
            let phase = read_phase(&phase)?;
            all.extend(ids.split_whitespace().map(|id| (id.to_owned(), phase)));
        }
        Ok(all)
    }

    /// Without reading their records.
    pub async fn live_names(&mut self, group: &GroupName, only_out_of_date: bool) -> Result<Vec<VmName>> {
        let sql = "SELECT json_group_array(name) FROM vms INDEXED BY live_vms_by_place
                   WHERE group_name = ? AND phase != 'Deleted' AND out_of_date >= ?";
        let query = sqlx::query_scalar(sql).bind(group.as_str()).bind(only_out_of_date);
        Ok(query.fetch_one(&mut *self.sql).await.map(|Json(names)| names)?)
    }

    pub async fn machine_holders_in(&mut self, zone: &ZoneName) -> Result<Vec<VmName>> {
        let query =
            sqlx::query_scalar("SELECT json_group_array(name) FROM vms WHERE holds_machine = 1 AND zone = ?");
        Ok(query.bind(zone.as_str()).fetch_one(&mut *self.sql).await.map(|Json(names)| names)?)
    }

    pub async fn log(&mut self, vm: &VmName) -> Result<String> {
        let query = sqlx::query_scalar("SELECT log FROM vm_logs WHERE vm = ?").bind(vm.as_str());
        Ok(query.fetch_optional(&mut *self.sql).await?.unwrap_or_default())
    }

    pub async fn save_log(&mut self, vm: &VmName, log: &str) -> Result<()> {
        let sql = "INSERT INTO vm_logs (vm, log) VALUES (?, ?)
                   ON CONFLICT (vm) DO UPDATE SET log = excluded.log WHERE excluded.log NOT IN (log, '')";
        self.is_news |=
            sqlx::query(sql).bind(vm.as_str()).bind(log).execute(&mut *self.sql).await?.rows_affected() > 0;
        Ok(())
    }
}
