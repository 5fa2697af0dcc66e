//! Looking after groups, VMs and zones. None of this changes a target.

use super::{Edited, Error, Request, Result, Service, change::Change, review::Scope};
use crate::model::{
    Approval, Cause, EventReason, Group, GroupName, HostName, Phase, Role, Stage, Starter, Urgency, Vm,
    VmName, ZoneMode, ZoneName, ZoneRecord, count,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VmAction {
    Stop,
    Start,
    Replace,
    Forget,
}

impl Service {
    pub async fn set_paused(&self, request: &Request, name: &GroupName, paused: bool) -> Result<Group> {
        // That check would undo a resume that came before it.
        self.observed.counter_checked().await;
        self.change(request, Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            // Only a restore pauses a group that is being deleted.
            if paused || !draft.group.paused {
                draft.check_not_deleting()?;
            }
            for vm in draft.vms.iter_mut().filter(|vm| !paused && vm.awaits(Approval::Resume)) {
                vm.make_removal_await(None);
            }
            if std::mem::replace(&mut draft.group.paused, paused) != paused {
                let (reason, message) = if paused {
                    (EventReason::GroupPaused, "no VM is launched, replaced or repaired until it is resumed")
                } else {
                    (EventReason::GroupResumed, "the group is kept at its target again")
                };
                change.record(change.event(reason, message).on_group(name));
                draft.scope = Scope::Due;
            }
            change.save(&mut draft).await
        })
        .await
    }

    /// Replaces the VMs that are out of date, or `all` that have been launched.
    pub async fn roll(&self, request: &Request, name: &GroupName, all: bool) -> Result<Edited> {
        self.change(request, Role::Admin, async |change| {
            let mut draft = change.load(name).await?;
            draft.check_not_deleting()?;
            draft.vms.iter_mut().for_each(|vm| vm.end_exemption(Cause::Edited));
            draft.scope = Scope::Replacements;
            // New nodes may be the cure.
            draft.group.corrections.mismatches.clear();
            change.propose_replacements(&mut draft).await?;
            for vm in draft.vms.iter_mut().filter(|vm| vm.takes_proposals()) {
                // A plain roll also calls off a roll of all.
                vm.propose(Cause::RolledAll, all && vm.build.is_some());
                vm.propose(Cause::Rolled, vm.drift.is_some());
                vm.follow_proposals(change.now);
            }
            let message = format!("VMs to replace: {}", count(&draft.vms, Vm::is_to_be_replaced));
            change.record(change.event(EventReason::RollStarted, message).on_group(name));
            change.save_edit(&mut draft).await
        })
        .await
    }

    pub async fn act_on_vm(&self, request: &Request, name: &VmName, action: VmAction) -> Result<Vm> {
        let role = if action == VmAction::Forget { Role::Admin } else { Role::Scaler };
        self.change(request, role, async |change| {
            let (mut draft, index) = change.load_vm(name).await?;
            if action != VmAction::Start && draft.vms[index].is_being_consolidated() {
                change.end_consolidation(&mut draft, &format!("someone has other plans for {name}"));
            }
            change.propose_replacements(&mut draft).await?;
            let before = draft.vms[index].clone();
            let (reason, message) = self.apply(action, &mut draft.vms[index], request.urgency, change.now)?;
            change.propose_replacements(&mut draft).await?;
            let vm = &draft.vms[index];
            if *vm != before {
                let forced = if request.is_forced() { ", by force" } else { "" };
                change.record(change.event(reason, format!("{message}{forced}")).on_vm(vm));
            }
            change.save(&mut draft).await?;
            Ok(draft.vms.swap_remove(index))
        })
        .await
    }

    /// Changes only the record that it is given, so it can be tried on a copy.
    pub(super) fn apply(
        &self,
        action: VmAction,
        vm: &mut Vm,
        urgency: Urgency,
        now: jiff::Timestamp,
    ) -> Result<Done> {
        match action {
            VmAction::Stop | VmAction::Start if vm.is_of_pool() => {
                Err(wrong_phase(vm, "it is of the warm pool, which only a scale-up takes from"))
            }
            VmAction::Stop => stop(vm, urgency, now),
            VmAction::Start => start(vm, now),
            VmAction::Replace => replace(vm, urgency, now),
            VmAction::Forget => self.forget(vm, urgency, now),
        }
    }

    fn forget(&self, vm: &mut Vm, urgency: Urgency, now: jiff::Timestamp) -> Result<Done> {
        if self.zone_answers(&vm.zone) && (!vm.is_leaving() || vm.call_error.is_none()) {
            return Err(Error::WrongPhase(format!(
                "zone {} answers, so replace or delete the VM instead",
                vm.zone
            )));
        }
        if urgency != Urgency::Forced
            && self.observed.read().cluster.nodes.get(&vm.name).is_some_and(|node| node.ready.is_true())
        {
            return Err(Error::WrongPhase(
                "its Node is Ready, so the machine still runs; use force to forget it anyway".into(),
            ));
        }
        vm.forget(now);
        vm.hasten(urgency);
        Ok((EventReason::Forgotten, "the machine is taken as gone, and its Node is deleted without a drain"))
    }

    pub async fn set_zone_mode(
        &self,
        request: &Request,
        name: &ZoneName,
        mode: ZoneMode,
    ) -> Result<super::ZoneSummary> {
        let mode = self
            .change(request, Role::Admin, async |change| {
                change.catalog.zones.get(name).ok_or_else(|| Error::ZoneNotFound(name.clone()))?;
                let record = change.tx.zone(name).await?;
                if record.mode != mode {
                    let message = match mode {
                        ZoneMode::Open => "VMs may be launched here again",
                        ZoneMode::Cordoned => "no VM is launched here",
                        ZoneMode::Draining => "its VMs are replaced by ones in their groups' other zones",
                    };
                    change.record(change.event(EventReason::ZoneEntered(mode), message).on_zone(name));
                    change.tx.save_zone(name, &ZoneRecord { mode, ..record }).await?;
                    change.touch_all_groups();
                }
                if mode == ZoneMode::Draining && request.review.is_some() {
                    change.review_drain(name, None).await?;
                }
                Ok(mode)
            })
            .await?;
        Ok(super::ZoneSummary { mode, ..self.zone(name).await? })
    }
}

impl Change<'_> {
    /// The group of a live VM, and the VM's place in it.
    pub async fn load_vm(&mut self, name: &VmName) -> Result<(super::change::Draft, usize)> {
        let found = self.look_up(name.as_str()).await?;
        let gone = || Error::WrongPhase(format!("VM `{name}` is Deleted"));
        let group = Some(found.group.clone()).filter(|_| found.phase() != Phase::Deleted).ok_or_else(gone)?;
        let mut draft = self.load(&group).await?;
        let index = draft.vms.iter().position(|vm| vm.name == *name).ok_or_else(gone)?;
        draft.scope = Scope::Named([name.clone()].into());
        Ok((draft, index))
    }

    /// Each group's next pass makes the change itself.
    pub async fn review_drain(&mut self, zone: &ZoneName, host: Option<&HostName>) -> Result<()> {
        let mut drafts = Vec::new();
        for group in self.tx.all_groups().await?.iter().filter(|group| group.definition.zones.contains(zone))
        {
            let mut draft = self.load(group.name()).await?;
            self.propose_replacements(&mut draft).await?;
            let in_zone = draft.vms.iter().filter(|vm| vm.zone == *zone && !vm.is_leaving());
            let in_zone = in_zone.filter(|vm| host.is_none() || vm.host.as_ref() == host);
            draft.scope = Scope::Named(in_zone.map(|vm| vm.name.clone()).collect());
            self.leaving.extend(draft.group.leaving_together(&draft.vms));
            drafts.push(draft);
        }
        for draft in &drafts {
            self.review(draft).await?;
        }
        Ok(())
    }
}

/// The reason and the message of the event.
type Done = (EventReason, &'static str);

pub(super) fn wrong_phase(vm: &Vm, rule: &str) -> Error {
    Error::WrongPhase(format!("VM `{}` is {}; {rule}", vm.name, vm.phase()))
}

fn stop(vm: &mut Vm, urgency: Urgency, now: jiff::Timestamp) -> Result<Done> {
    let can_begin = matches!(vm.phase(), Phase::Ready | Phase::NotReady | Phase::Starting)
        || vm.cause() == Some(Cause::Tainted);
    match vm.phase() {
        _ if can_begin && vm.is_proposed(Cause::ReplacementAsked) => {
            return Err(wrong_phase(
                vm,
                "it is about to be replaced, and once stopped it would be deleted at once",
            ));
        }
        Phase::Stopped => {}
        phase if can_begin || phase == Phase::Stopping => vm.begin_stop(urgency, now),
        _ if vm.departure().is_some() => {
            return Err(wrong_phase(vm, &format!("it is leaving, because {}", vm.why_it_leaves())));
        }
        _ => return Err(wrong_phase(vm, "only one that has been Ready can be stopped")),
    }
    Ok((EventReason::Stopping, "it is drained and then shut down"))
}

fn start(vm: &mut Vm, now: jiff::Timestamp) -> Result<Done> {
    match vm.phase() {
        Phase::Stopped => vm.start(Starter::Caller, now),
        Phase::NotReady => vm.start(Starter::Repair, now),
        // This calls off a stop that is still draining.
        Phase::Stopping if vm.stage() < Some(Stage::ShutDown) => vm.start(Starter::Caller, now),
        Phase::Failed if vm.is_kept_for_data() => vm.start_kept_machine(),
        Phase::Starting | Phase::Ready => {}
        _ => return Err(wrong_phase(vm, "only one that is Stopped can be started")),
    }
    Ok((EventReason::Starting, "it is switched on, and uncordoned once it is Ready"))
}

fn replace(vm: &mut Vm, urgency: Urgency, now: jiff::Timestamp) -> Result<Done> {
    if vm.phase() == Phase::Pending {
        return Err(wrong_phase(vm, "it has no machine to replace yet"));
    }
    vm.replace_by_name(urgency, now);
    Ok((EventReason::ReplacementAsked, "a new VM takes its place"))
}
