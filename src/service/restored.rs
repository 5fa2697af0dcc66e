//! A backup's first start.

use crate::{
    model::{Event, EventReason, Group, Phase, Vm},
    store::{self, Tx},
    system::clock,
};

/// The records may be far behind the machines, so nothing is done of nodeherd's own accord until a person has looked.
pub(crate) async fn pause_after_restore(tx: &mut Tx) -> store::Result<()> {
    let now = clock::now();
    for group in tx.all_groups().await? {
        let stored = tx.live_vms(group.name()).await?;
        let mut vms = stored.to_vec();
        for vm in vms.iter_mut().filter(|vm| vm.reclaim.is_some()) {
            vm.call_off_scale_down("a backup was restored".into(), std::time::Duration::ZERO, now);
        }
        // A spare may have gone to work since, and would be drained to be parked.
        // A launch would be repeated, on an address that another machine may have by now.
        let is_unsure = |vm: &Vm| (vm.is_spare() || vm.phase == Phase::Launching) && !vm.is_leaving();
        vms.iter_mut().filter(|vm| is_unsure(vm)).for_each(|vm| vm.disown(now));
        tx.save_vms(stored.iter(), &vms).await?;
        tx.save_group(&Group {
            paused: !group.deleting,
            deferred: None,
            generation: group.generation + 1,
            ..group
        })
        .await?;
    }
    tx.set_sweep_paused(true).await?;
    tx.add_events(&[Event::new(
        now,
        EventReason::BackupRestored,
        "every group is paused, and the sweep is off",
    )
    .warning()])
        .await
}
