use std::{collections::HashSet, sync::LazyLock};

use super::{
    LiveVms, Result, Tx,
    sql::{Arg, BATCH, FleetTotals, Row, Statement, args, json},
    vm_cache::CacheWriter,
};
use crate::model::{
    Bytes, Fleet, GroupName, HostName, ImageBuild, Phase, StepState, Totals, Vm, VmName, ZoneName,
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

/// In the order of [`values`].
pub(super) const COLUMNS: &str = "name, group_name, zone, phase, phase_since, provider_id, stand_in_id, holds_machine, \
    cpus, memory, static_address, trouble, out_of_date, is_spare, waits_for, doc, host, image_build, joined_at";

static OVERWRITE: LazyLock<String> = LazyLock::new(|| {
    // A VM keeps its name and its group.
    let settings: Vec<_> =
        COLUMNS.split(", ").skip(2).map(|column| format!("{column} = excluded.{column}")).collect();
    format!("ON CONFLICT (name) DO UPDATE SET {}", settings.join(", "))
});

fn values(vm: &Vm) -> Result<Vec<Arg>> {
    let joined_at =
        vm.steps.0.last().filter(|step| step.state == StepState::Done).and_then(|step| step.finished_at);
    Ok(args![
        vm.name.as_str(),
        vm.group.as_str(),
        vm.zone.as_str(),
        vm.phase().to_string(),
        vm.phase_since,
        &*vm.provider_id,
        vm.original_provider_id.as_deref(),
        vm.holds_machine,
        vm.totals().cpus.cast_signed(),
        vm.totals().memory.0.cast_signed(),
        vm.static_address.map(|address| address.to_string()),
        vm.trouble(),
        vm.is_active() && vm.drift.is_some(),
        vm.is_of_pool(),
        vm.wait.as_ref().map(|wait| wait.reason.to_string()),
        json(vm)?,
        vm.host.as_ref().map(HostName::as_str),
        vm.image_build().map(json).transpose()?,
        joined_at.map(|time| time.to_string()),
    ])
}

/// From three columns, the first of which is `start`.
fn totals(row: &Row, start: usize) -> Result<Totals> {
    Ok(Totals {
        nodes: row.integer(start)?,
        cpus: row.integer(start + 1)?,
        memory: Bytes(row.integer(start + 2)?),
    })
}

impl Tx {
    pub async fn vm(&mut self, name: &VmName) -> Result<Option<Vm>> {
        self.doc("SELECT doc FROM vms WHERE name = $1", args![name.as_str()]).await
    }

    pub async fn vm_with_provider_id(&mut self, id: &str) -> Result<Option<Vm>> {
        self.doc("SELECT doc FROM vms WHERE provider_id = $1 OR stand_in_id = $1 LIMIT 1", args![id]).await
    }

    pub(crate) async fn vm_with_address(&mut self, address: std::net::Ipv4Addr) -> Result<Option<Vm>> {
        self.doc("SELECT doc FROM vms WHERE static_address = $1", args![address.to_string()]).await
    }

    /// Frees the name for the adoption of the machine that has outlived its record.
    pub(crate) async fn drop_deleted_vm(&mut self, name: &VmName) -> Result<()> {
        self.run("DELETE FROM vms WHERE name = $1 AND phase = 'Deleted'", args![name.as_str()])
            .await
            .map(drop)
    }

    /// Whether a VM is on its way to take pods, or has become Ready after `since`.
    pub(crate) async fn has_new_node(&mut self, since: jiff::Timestamp) -> Result<bool> {
        let rows = "vms WHERE phase != 'Deleted' AND is_spare = 0 AND (phase IN ('Launching', 'Booting', 'Joining', 'Starting')
                    OR (phase = 'Pending' AND coalesce(waits_for, 'LaunchQueued') = 'LaunchQueued')
                    OR (phase = 'Ready' AND phase_since > $1 AND joined_at > $2))";
        self.exists(rows, args![since, since.to_string()]).await
    }

    /// The live VMs that are due to leave and cannot yet, by name.
    pub(crate) async fn held_vms(&mut self) -> Result<Vec<Vm>> {
        let sql = "SELECT doc FROM vms WHERE phase IN ('Ready', 'NotReady', 'Stopping', 'Stopped', 'Draining', 'Failed')
                   AND waits_for IN ('DrainBlocked', 'PodNotEvictable', 'ScaleDownDisabled', 'AwaitingReplacement', 'Hook')
                   ORDER BY name";
        self.docs(sql, args![]).await
    }

    /// By name.
    pub async fn vms(&mut self, filter: &VmFilter, after: &str, limit: u32) -> Result<Vec<Vm>> {
        let mut query = Statement::new("SELECT doc FROM vms WHERE ");
        query.add(if filter.phase.is_some() { "name > ?" } else { "phase != 'Deleted' AND name > ?" }, after);
        for (condition, wanted) in [
            (" AND phase = ?", filter.phase.map(|phase| phase.to_string())),
            (" AND group_name = ?", filter.group.as_ref().map(ToString::to_string)),
            (" AND (provider_id = ? OR stand_in_id = ?)", filter.provider_id.clone()),
            (" AND zone = ?", filter.zone.as_ref().map(ToString::to_string)),
            (" AND instr(name, ?) > 0", filter.name_part.clone()),
        ] {
            if let Some(wanted) = wanted {
                query.add(condition, wanted);
            }
        }
        query.add(" ORDER BY name LIMIT ?", limit);
        self.docs(&query.sql, query.args).await
    }

    /// A group's VMs that are not `Deleted`.
    pub async fn live_vms(&mut self, group: &GroupName) -> Result<LiveVms> {
        // A reader's other rows may be older than what is kept.
        if let Some(vms) = self.cache_writer.as_ref().and_then(|cache_writer| cache_writer.get(group)) {
            return Ok(vms);
        }

        let vms = LiveVms::new(self.vms(&VmFilter::live_in(group), "", u32::MAX).await?);
        if let Some(cache_writer) = &self.cache_writer {
            cache_writer.note_read(group, &vms);
        }
        Ok(vms)
    }

    /// Stores what differs between `before` and `after`, which is the same list with new VMs at its end.
    pub async fn save_vms<'a>(
        &mut self,
        mut before: impl Iterator<Item = &'a Vm>,
        after: &[Vm],
    ) -> Result<()> {
        let mut changed = Vec::new();
        let mut new = Vec::new();
        for vm in after {
            match before.next() {
                Some(stored) if stored == vm => {}
                Some(_) => changed.push(vm),
                None => new.push(vm),
            }
        }
        // A plain INSERT, so that a name that was ever used is refused.
        for (vms, on_conflict) in [(changed, OVERWRITE.as_str()), (new, "")] {
            for batch in vms.chunks(BATCH) {
                let rows = batch.iter().map(|vm| values(vm)).collect::<Result<_>>()?;
                self.insert(FleetTotals::MayChange, &format!("vms ({COLUMNS})"), rows, on_conflict).await?;
                self.is_news = true;
                if let Some(cache_writer) = &mut self.cache_writer {
                    batch.iter().for_each(|vm| cache_writer.note_write(vm));
                }
            }
        }
        Ok(())
    }

    pub async fn fleet(&mut self) -> Result<Fleet> {
        let mut fleet = self.fleet_without_queues().await?;
        let sql = "SELECT zone, waits_for, count(*) FROM vms INDEXED BY pending_vms
                   WHERE phase = 'Pending' AND waits_for IS NOT NULL GROUP BY zone, waits_for";
        self.for_each_row(sql, args![], &mut |row| {
            let zone = row.text(0)?;
            let vms = row.integer(2)?;
            if let Ok(reason) = row.text(1)?.parse() {
                fleet.add_waiting(zone.into(), reason, vms);
            }
            Ok(())
        })
        .await?;
        Ok(fleet)
    }

    /// As [`Self::fleet`], without the counts of Pending VMs.
    pub(crate) async fn fleet_without_queues(&mut self) -> Result<Fleet> {
        if let Some(fleet) = self.cache_writer.as_ref().and_then(CacheWriter::fleet) {
            return Ok(fleet);
        }
        // Each pass needs all of this, and each statement costs a round trip.
        let sql = "SELECT 'held', zone, phase, is_spare, nodes, cpus, memory FROM holdings WHERE nodes > 0
                   UNION ALL SELECT 'address', static_address, '', is_spare, 0, 0, 0 FROM vms INDEXED BY taken_addresses
                       WHERE static_address IS NOT NULL
                   UNION ALL SELECT 'zone', name, doc, 0, 0, 0, 0 FROM zones
                   UNION ALL SELECT 'images', key, doc, 0, 0, 0, 0 FROM settings WHERE key = 'images'";
        let mut fleet = Fleet::default();
        self.for_each_row(sql, args![], &mut |row| {
            let key = row.text(1)?;
            let is_warm = row.flag(3)?;
            match row.text(0)? {
                "held" if is_warm => fleet.add_warm(key.into(), row.parsed(2)?, totals(&row, 4)?),
                "held" => fleet.add(key.into(), row.parsed(2)?, totals(&row, 4)?),
                "address" => {
                    let address = key.parse::<std::net::Ipv4Addr>().ok();
                    fleet.static_addresses.extend(address);
                    fleet.warm_addresses.extend(address.filter(|_| is_warm));
                }
                "zone" => fleet.add_zone(key.into(), &row.doc(2)?),
                _ => fleet.images = row.doc(2)?,
            }
            Ok(())
        })
        .await?;
        if let Some(cache_writer) = &self.cache_writer {
            cache_writer.note_fleet(&fleet);
        }
        Ok(fleet)
    }

    /// What each group's machines hold in each zone.
    pub(crate) async fn holdings(&mut self) -> Result<Vec<(GroupName, ZoneName, Totals)>> {
        let sql = "SELECT group_name, zone, count(*), CAST(sum(cpus) AS BIGINT), CAST(sum(memory) AS BIGINT) FROM vms
                   WHERE holds_machine = 1 GROUP BY group_name, zone ORDER BY group_name, zone";
        self.rows(sql, args![], |row| Ok((row.text(0)?.into(), row.text(1)?.into(), totals(row, 2)?))).await
    }

    pub(crate) async fn image_builds_in_use(&mut self) -> Result<Vec<ImageBuild>> {
        self.docs(
            "SELECT DISTINCT image_build FROM vms WHERE holds_machine = 1 AND image_build IS NOT NULL",
            args![],
        )
        .await
    }

    /// The zone's VMs that have a machine on a known host, by name.
    pub(crate) async fn vms_by_host(&mut self, zone: &ZoneName) -> Result<Vec<(HostName, VmName)>> {
        let sql = "SELECT host, name FROM vms WHERE holds_machine = 1 AND zone = $1 AND host IS NOT NULL ORDER BY name";
        self.rows(sql, args![zone.as_str()], |row| Ok((row.text(0)?.into(), row.text(1)?.into()))).await
    }

    /// The VMs, in any zone, whose machine exists or may come to exist.
    pub async fn machine_holders(&mut self) -> Result<HashSet<VmName>> {
        self.names::<VmName, _>("SELECT string_agg(name, ' ') FROM vms WHERE holds_machine = 1", args![])
            .await
    }

    /// Of a group's live VMs, outside its warm pool.
    pub async fn provider_ids(&mut self, group: &GroupName) -> Result<Vec<(String, Phase)>> {
        let sql = "SELECT phase, string_agg(provider_id, ' ') FROM vms INDEXED BY live_vms_by_place
                   WHERE group_name = $1 AND phase != 'Deleted' AND is_spare = 0 GROUP BY zone, phase";
        let mut all = Vec::new();
        self.for_each_row(sql, args![group.as_str()], &mut |row| {
            let phase = row.parsed(0)?;
            all.extend(row.text(1)?.split_whitespace().map(|id| (id.to_owned(), phase)));
            Ok(())
        })
        .await?;
        Ok(all)
    }

    pub async fn machine_holders_in(&mut self, zone: &ZoneName) -> Result<Vec<VmName>> {
        let sql = "SELECT string_agg(name, ' ') FROM vms WHERE holds_machine = 1 AND zone = $1";
        self.names::<VmName, _>(sql, args![zone.as_str()]).await
    }

    pub async fn log(&mut self, vm: &VmName) -> Result<String> {
        Ok(self.text("SELECT log FROM vm_logs WHERE vm = $1", args![vm.as_str()]).await?.unwrap_or_default())
    }

    pub async fn save_log(&mut self, vm: &VmName, log: &str) -> Result<()> {
        let sql = "INSERT INTO vm_logs (vm, log) VALUES ($1, $2)
                   ON CONFLICT (vm) DO UPDATE SET log = $2 WHERE $2 NOT IN (vm_logs.log, '')";
        self.is_news |= self.run(sql, args![vm.as_str(), log]).await? > 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Definition, store::Store};

    async fn held(tx: &mut Tx) -> u64 {
        tx.fleet_without_queues().await.unwrap().zones.values().map(|zone| zone.held.nodes).sum()
    }

    #[tokio::test]
    async fn the_fleet_shows_a_change_at_once_and_forgets_one_that_is_undone() {
        let store = Store::in_memory().await.unwrap();
        let mut vm = Vm::requested("a".into(), &Definition::default(), jiff::Timestamp::UNIX_EPOCH);
        vm.holds_machine = true;
        let vms = [vm];
        for is_committed in [false, true] {
            let mut tx = store.write().await.unwrap();
            assert_eq!(held(&mut tx).await, 0);
            tx.save_vms([].iter(), &vms).await.unwrap();
            assert_eq!(held(&mut tx).await, 1);
            if is_committed {
                tx.commit().await.unwrap();
            }
        }
        assert_eq!(held(&mut store.write().await.unwrap()).await, 1);
    }
}
