//! What is done when the records cannot be trusted: after a restore, or when the database is behind or is another one.

use crate::{
    model::{Approval, Cause, Counter, Event, EventReason, Group, Phase, Stage, Starter, Vm},
    store::{self, Tx},
    system::clock,
};

/// For a backup's first start.
pub(crate) async fn pause_after_restore(tx: &mut Tx) -> store::Result<()> {
    let counter = Counter { is_restored: true, ..tx.counter().await? };
    tx.save_counter(counter).await?;
    pause_everything(tx, EventReason::BackupRestored, "a backup was restored").await
}

/// Nothing is done of nodeherd's own accord until a person has looked.
pub(super) async fn pause_everything(tx: &mut Tx, reason: EventReason, cause: &str) -> store::Result<()> {
    let now = clock::now();
    for group in tx.all_groups().await? {
        let stored = tx.live_vms(group.name()).await?;
        let mut vms = stored.to_vec();
        vms.iter_mut().for_each(|vm| distrust(vm, cause, now));
        tx.save_vms(stored.iter(), &vms).await?;
        tx.save_group(&Group { paused: true, deferred: None, generation: group.generation + 1, ..group })
            .await?;
    }
    tx.set_sweep_paused(true).await?;
    tx.save_pause_cause(cause).await?;
    let message = format!(
        "{cause}, so every group is paused and the sweep is off; docs/operating.md says how to go on"
    );
    tx.add_events(&[Event::new(now, reason, message).warning()]).await
}

/// Whatever was under way may have ended or been called off since.
fn distrust(vm: &mut Vm, cause: &str, now: jiff::Timestamp) {
    // It may have gone to work since. A launch would also be repeated, on an address that another machine may have by now.
    if (vm.holds_machine || vm.phase() == Phase::Pending) && !vm.has_served() {
        return vm.disown(now);
    }
    if vm.is_scaling_down() {
        vm.call_off_scale_down(cause.into(), std::time::Duration::ZERO, now);
    } else if vm.cause() == Some(Cause::Tainted) {
        vm.call_off(now);
    } else if vm.phase() == Phase::Stopping {
        vm.start(Starter::Done, now);
    } else if vm.is_leaving()
        && vm.departure().is_some_and(|it| it.stage < Stage::Done && it.awaits.is_none())
    {
        if vm.holds_machine {
            vm.drain_again(now);
        }
        vm.make_removal_await(Some(Approval::Resume));
    }
}
