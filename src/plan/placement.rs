//! Decides which requested VMs may launch, and where.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::{
    World,
    pass::Pass,
    room::{Pools, free_address, version_to_install, zone_room},
    target::launch_allowance,
};
use crate::model::{
    Build, Definition, EventReason, Failure, Fleet, MachineType, Phase, Revision, StepName, Totals, Vm, Wait,
    WaitReason, Zone, ZoneMode, ZoneName, ZoneState, count,
};

/// Why a VM cannot launch yet.
#[derive(Clone)]
pub(super) struct Obstacle {
    reason: WaitReason,
    pub message: String,
    /// When it ends, if that is known.
    until: Option<Timestamp>,
    /// The VM is given up for this.
    failure: Option<Box<Failure>>,
}

impl Obstacle {
    pub fn fatal(failure: Failure) -> Self {
        let message = failure.message.clone();
        Self { reason: WaitReason::BackingOff, message, until: None, failure: Some(failure.into()) }
    }
}

pub(super) fn obstacle<T>(reason: WaitReason, message: impl Into<String>) -> Result<T, Obstacle> {
    Err(Obstacle { reason, message: message.into(), until: None, failure: None })
}

/// The group's share of a zone.
#[derive(Clone, Copy, Default)]
pub(super) struct Share {
    /// VMs that are there or queued to be.
    vms: u32,
    on_their_way: u32,
}

type Shares = BTreeMap<ZoneName, Share>;

pub(super) fn shares<'v>(vms: impl Iterator<Item = &'v Vm>) -> Shares {
    let mut shares = Shares::new();
    for vm in vms {
        let share = shares.entry(vm.zone.clone()).or_default();
        share.vms += 1;
        share.on_their_way += u32::from(vm.is_on_its_way());
    }
    shares
}

impl<'a> Pass<'a> {
    /// Starts the launch of every Pending VM that may have one, oldest first.
    pub(super) fn admit(&mut self, vms: &mut [Vm]) {
        let mut shares = shares(
            vms.iter().filter(|vm| vm.is_active() && !vm.is_in_rollout() && vm.phase() != Phase::Pending),
        );
        // A warm VM that this pass has put to work no longer gives up its address.
        for address in vms.iter().filter(|vm| !vm.is_of_pool()).filter_map(|vm| vm.static_address) {
            self.fleet.warm_addresses.remove(&address);
        }
        let mut allowance = launch_allowance(self.group, vms, self.world.zones);
        let mut pending: Vec<&mut Vm> = vms.iter_mut().filter(|vm| vm.phase() == Phase::Pending).collect();
        pending.sort_by_key(|vm| vm.created_at);
        // With one zone, the line that one VM stands in is that of all after it, and there may be thousands.
        let mut line: Option<Obstacle> = None;
        for vm in pending {
            if !self.cluster_up_or_wait(vm) {
                continue;
            }
            let Definition { zones, machine_type, .. } = &self.group.definition;
            let is_usual = vm.machine_type == *machine_type && vm.request.size.is_none();
            let is_alike = *zones == std::slice::from_ref(&vm.zone) && is_usual;
            let verdict = match line.clone().filter(|_| is_alike) {
                Some(same) => Err(same),
                None => self.check_group(allowance).and_then(|()| self.try_launch(vm, &mut shares)),
            };
            if line.is_none() && is_usual {
                line = verdict.clone().err().filter(|why| why.reason == WaitReason::LaunchQueued);
            }
            match verdict {
                Ok(()) => {
                    allowance -= 1;
                    self.advance_join(vm);
                }
                Err(Obstacle { failure: Some(failure), .. }) => {
                    self.fail(vm, *failure);
                    self.plan.wake_at = Some(self.now);
                }
                Err(Obstacle { reason, message, until: Some(until), .. }) => {
                    self.wait_until(vm, reason, message, until);
                }
                Err(Obstacle { reason, message, .. }) => {
                    // The end of a back-off is no deadline for the wait that follows it.
                    vm.wait.take_if(|wait| {
                        self.group.backoff.values().any(|backoff| backoff.until == wait.deadline)
                    });
                    if vm.wait.as_ref().is_none_or(|wait| wait.reason != reason) {
                        self.fleet.add_waiting(vm.zone.clone(), reason, 1);
                    }
                    self.stall(vm, reason, message);
                }
            }
        }
    }

    /// A slot that has just been freed is used again at once, but only if the whole line for it is this group's.
    pub(super) fn leave_slots_to_others(&mut self, vms: &[Vm]) {
        let World { catalog, zones, .. } = self.world;
        let machine = catalog.machine_types.get(&self.group.definition.machine_type);
        self.freed_slots.retain(|zone, _| {
            // The memory of the finished launches still counts as promised, which must not make the zone look full.
            let room =
                machine.and_then(|it| zone_room(zone, it, catalog, zones, &self.fleet, Pools::Stay).ok());
            let has_room = room.is_some_and(|room| room > u64::from(catalog.zones[zone].max_launches));
            let is_queued = |wait: &Wait| wait.reason == WaitReason::LaunchQueued;
            let own = count(vms, |vm| vm.wait.as_ref().is_some_and(is_queued) && vm.zone == *zone);
            has_room && own > 0 && self.fleet.usage(zone).queued == u64::from(own)
        });
    }

    fn check_group(&self, allowance: u32) -> Result<(), Obstacle> {
        if self.group.paused {
            return obstacle(WaitReason::GroupPaused, "the group is paused");
        }
        if allowance == 0 {
            let surge = self.group.definition.max_surge;
            return obstacle(
                WaitReason::SurgeLimit,
                format!("maxSurge is {surge}, so another machine must be gone first"),
            );
        }
        Ok(())
    }

    pub(super) fn try_launch(&mut self, vm: &mut Vm, shares: &mut Shares) -> Result<(), Obstacle> {
        let kubernetes_version = version_to_install(&self.group.definition, self.world.cluster.info.as_ref())
            .or_else(|why| obstacle(WaitReason::NoBootstrapData, why))?;
        if let until @ Some(_) = self.awaits_size_until(vm) {
            let message = "waiting for the size that its pods need".into();
            return Err(Obstacle { reason: WaitReason::LaunchQueued, message, until, failure: None });
        }
        let machine = self.group.definition.machine_for(vm.request.size.as_deref(), self.world.catalog);
        let Some(machine) = &machine.map(|(_, machine)| machine.into_owned()) else {
            let message = format!("machine type {} is not configured", vm.machine_type);
            return obstacle(WaitReason::NoZoneAvailable, message);
        };
        let size = Totals::of(machine, 1);
        self.check_policy(size)?;
        // The zone is chosen before its launch slots are looked at, or a slow zone would get fewer VMs.
        let (name, zone) = self.choose_zone(vm, machine, shares)?;
        vm.assign(&self.group.definition, &name, self.world.catalog);
        let share = shares.entry(name.clone()).or_default();
        share.vms += 1;
        if zone_room(&name, machine, self.world.catalog, self.world.zones, &self.fleet, Pools::Stay).is_err()
        {
            return obstacle(WaitReason::PoolHoldsRoom, format!("a warm pool is making room in zone {name}"));
        }
        let is_known =
            |state: &ZoneState| state.reach.is_up() && !(state.awaits_sweep && zone.addresses.is_some());
        if !self.world.zones.get(&name).is_some_and(is_known) {
            return obstacle(
                WaitReason::LaunchQueued,
                format!("waiting for the first answer from zone {name}"),
            );
        }
        let image =
            self.world.catalog.image_of(&self.group.definition, &name, &self.world.zones[&name].inventory);
        let image_build = image.as_ref().map(|image| self.await_image(vm, image)).transpose()?;
        // Warm VMs have launch slots of their own.
        let usage = self.fleet.usage(&name);
        let launching = if vm.is_in_pool() {
            usage.warm_launching
        } else {
            let freed = self.freed_slots.get(&name).copied().unwrap_or_default();
            (usage.launching.nodes - usage.warm_launching).saturating_sub(freed)
        };
        if launching >= u64::from(zone.max_launches) {
            let limit = zone.max_launches;
            return obstacle(WaitReason::LaunchQueued, format!("zone {name} launches {limit} at a time"));
        }

        share.on_their_way += 1;
        let add = if vm.is_in_pool() { Fleet::add_warm } else { Fleet::add };
        add(&mut self.fleet, name.clone(), Phase::Launching, size);
        self.held = self.held + size;
        vm.static_address = zone.addresses.as_ref().and_then(|pool| free_address(pool, &self.fleet));
        self.fleet.static_addresses.extend(vm.static_address);
        let definition = &self.group.definition;
        let build = Build {
            machine: machine.clone(),
            image: zone.resolve_image(definition.image.as_ref()),
            image_build,
            kubernetes_version,
            startup_taints: definition.startup_taints.clone(),
            mounts: definition.mounts.clone(),
            revision: Revision::of_type(
                definition,
                &vm.machine_type,
                self.world.catalog,
                &name,
                self.world.cluster.info.as_ref().map(|info| info.version),
            )
            .with_image(image.as_ref(), &self.fleet.images),
        };
        // So that the Node has its host's label from the start.
        vm.host = self.world.zones[&name].inventory.only_host().cloned();
        self.start_launch(vm, build);
        Ok(())
    }

    fn check_policy(&self, size: Totals) -> Result<(), Obstacle> {
        if let Some(limit) = self.group.definition.limits.passed(self.held, self.held + size) {
            return obstacle(WaitReason::PolicyLimit, format!("{limit}; a machine counts until it is gone"));
        }
        let passed = |held: Totals| self.world.catalog.policy.limit_passed(held, held + size);
        match (passed(self.fleet.held()), passed(self.fleet.held_outside_pools())) {
            (None, _) => Ok(()),
            (Some(limit), None) => obstacle(WaitReason::PoolHoldsQuota, format!("{limit}, with warm pools")),
            (_, Some(limit)) => {
                obstacle(WaitReason::PolicyLimit, format!("{limit}; a machine counts until it is gone"))
            }
        }
    }

    fn start_launch(&mut self, vm: &mut Vm, build: Build) {
        let lifetime = self.timeouts.launch + self.timeouts.boot + self.timeouts.join;
        vm.build = Some(build.into());
        vm.applied = vm.wanted_labels_and_taints(&self.group.definition).into();
        vm.address = vm.static_address.map(Into::into);
        vm.begin_launch(self.now + lifetime, self.now);
        if !self.world.catalog.join_method.needs_token() {
            vm.token = None;
            vm.steps.reach(StepName::Launch, self.now);
        }
        let purpose = if vm.is_in_pool() { ", for the warm pool" } else { "" };
        let what = match vm.size_for_pods() {
            Some(size) => format!("VM of {size}"),
            None => vm.machine_type.to_string(),
        };
        self.tell(vm, EventReason::Launching, format!("launching a {what} in zone {}{purpose}", vm.zone));
    }

    /// Of the usable zones of the lowest rank, the one with the fewest of the group's VMs; the first on a tie.
    fn choose_zone(
        &self,
        vm: &Vm,
        machine: &MachineType,
        shares: &Shares,
    ) -> Result<(ZoneName, &'a Zone), Obstacle> {
        let mut usable = Vec::new();
        let mut obstacles = Vec::new();
        let mut busy_rank = usize::MAX;
        let zones = &self.group.definition.zones;
        let wanted = vm.request.zone.as_ref().filter(|zone| zones.contains(zone));
        for name in wanted.map_or(zones.as_slice(), std::slice::from_ref) {
            let share = shares.get(name).copied().unwrap_or_default();
            match self.check_zone(vm, name, machine, share) {
                Ok(zone) => usable.push(((self.group.definition.zone_rank(name), share.vms), name, zone)),
                Err(why) => {
                    if why.reason == WaitReason::LaunchQueued && self.fleet.usage(name).awaiting_room == 0 {
                        busy_rank = busy_rank.min(self.group.definition.zone_rank(name));
                    }
                    obstacles.push(Obstacle { message: format!("zone {name} {}", why.message), ..why })
                }
            }
        }
        // A zone that is only busy launching will take a warm VM soon, so that is no cause to overflow.
        usable.retain(|((rank, _), ..)| *rank <= busy_rank);
        if let Some((_, name, zone)) = usable.into_iter().min_by_key(|(cost, ..)| *cost) {
            return Ok((name.clone(), zone));
        }
        let backing_off = obstacles.iter().any(|why| why.reason == WaitReason::BackingOff);
        Err(Obstacle {
            reason: if backing_off { WaitReason::BackingOff } else { WaitReason::NoZoneAvailable },
            message: obstacles.iter().map(|why| why.message.as_str()).collect::<Vec<_>>().join("; "),
            until: obstacles.iter().filter_map(|why| why.until).min(),
            failure: None,
        })
    }

    fn check_zone(
        &self,
        vm: &Vm,
        name: &ZoneName,
        machine: &MachineType,
        share: Share,
    ) -> Result<&'a Zone, Obstacle> {
        let World { catalog, zones, .. } = self.world;
        let pools = if vm.is_in_pool() { Pools::Stay } else { Pools::GiveWay };
        zone_room(name, machine, catalog, zones, &self.fleet, pools)
            .or_else(|why| obstacle(WaitReason::NoZoneAvailable, why))?;
        if let Some(host) =
            vm.request.host.as_ref().filter(|host| self.fleet.host_mode(name, host) != ZoneMode::Open)
        {
            return obstacle(WaitReason::NoZoneAvailable, format!("has host {host} cordoned"));
        }
        let usage = self.fleet.usage(name);
        if vm.is_in_pool()
            && usage.launching.nodes + usage.queued + usage.awaiting_room > usage.warm_launching
        {
            return obstacle(WaitReason::LaunchQueued, "launches wanted VMs first");
        }
        if let Some(backoff) = self.group.backoff.get(name) {
            let cause = format!("{}: {}", backoff.code, backoff.message);
            if backoff.until > self.now {
                let message = format!("is backed off after {cause}");
                return Err(Obstacle {
                    reason: WaitReason::BackingOff,
                    message,
                    until: Some(backoff.until),
                    failure: None,
                });
            }
            if share.on_their_way > 0 {
                return obstacle(WaitReason::BackingOff, format!("gets one VM at a time after {cause}"));
            }
        }
        Ok(&catalog.zones[name])
    }
}
