//! How large an offer's nodes are or may be, and what their size counts against.

use super::{Host, LimitId, Limits, Offer, Resources, Site, Template};
use crate::model::{Bytes, MEMORY_STEP, Overhead, Size};

/// Nodes are cut to their pods, from this size up.
#[derive(Clone, Debug)]
pub struct Range {
    pub min: Size,
    pub(crate) overhead: Overhead,
}

/// The limits that a node's CPUs and memory count against.
#[derive(Clone, Debug)]
pub struct Meters {
    pub cpus: Vec<LimitId>,
    /// These limits count bytes.
    pub memory: Vec<LimitId>,
    /// If there are any, a node must fit one of them.
    pub hosts: Vec<HostRoom>,
    /// A node is larger only if one pod needs that.
    pub preferred: Size,
}

#[derive(Clone, Copy, Debug)]
pub struct HostRoom {
    pub memory: LimitId,
    /// The most for one VM. It is never used up.
    pub cpus: Option<LimitId>,
}

impl Default for Meters {
    fn default() -> Self {
        Self { cpus: Vec::new(), memory: Vec::new(), hosts: Vec::new(), preferred: Size::UNLIMITED }
    }
}

impl Offer {
    /// What a node of `size` has less than the template.
    pub(super) fn shortfall(&self, size: Size) -> Resources {
        let Some(Range { overhead, .. }) = &self.range else { return Resources::default() };
        let usable = |size: Size| size.memory.0 as i64 - overhead.memory(size);
        let cpus = i64::from(self.size.cpus) - i64::from(size.cpus);
        Resources::cpu_and_memory(cpus * 1000, usable(self.size) - usable(size))
    }

    /// The room that a node of `size` has for pods.
    pub fn room(&self, template: &Template, size: Size) -> Resources {
        let mut room = template.room.clone();
        room.add(&self.shortfall(size), -1);
        room
    }

    pub fn template_at(&self, template: &Template, size: Size) -> Template {
        let mut host = Host::clone(&template.host);
        host.allocatable.add(&self.shortfall(size), -1);
        Template { host: host.into(), room: self.room(template, size), ..template.clone() }
    }

    /// The least size that holds `pods`. They must fit `most`.
    pub fn cut(&self, template: &Template, pods: &Resources, most: Size) -> Size {
        let Some(Range { min, overhead }) = &self.range else { return self.size };
        let spare_cpus = (template.room.millicores() - pods.millicores()).max(0) / 1000;
        let cpus = self.size.cpus.saturating_sub(spare_cpus as u32).max(min.cpus);
        let usable = self.size.memory.0 as i64 - overhead.memory(self.size);
        let wanted = usable - template.room.memory() + pods.memory();
        let in_steps = |bytes: i64| Bytes((bytes.max(0) as u64).next_multiple_of(MEMORY_STEP.0));
        let mut size = Size { cpus, memory: in_steps(wanted).max(min.memory).min(most.memory) };
        while size.memory.0 as i64 - overhead.memory(size) < wanted {
            if size.memory == most.memory {
                return most;
            }
            size.memory = in_steps(wanted + overhead.memory(size)).min(most.memory);
        }
        size
    }
}

impl Limits {
    /// The host that takes a node of `size`, which is the one with the most free memory; or the limit in the way.
    pub(crate) fn admit(&self, meters: &Meters, size: Size) -> Result<Option<HostRoom>, LimitId> {
        let short =
            |limits: &[LimitId], wanted: u64| limits.iter().copied().find(|id| self.left(*id) < wanted);
        if let Some(limit) = short(&meters.cpus, size.cpus.into()).or(short(&meters.memory, size.memory.0)) {
            return Err(limit);
        }
        let lacks_cpus = |host: &HostRoom| short(host.cpus.as_slice(), size.cpus.into());
        let best =
            meters.hosts.iter().max_by_key(|host| (lacks_cpus(host).is_none(), self.left(host.memory)));
        best.map(|host| lacks_cpus(host).or(short(&[host.memory], size.memory.0)).map_or(Ok(*host), Err))
            .transpose()
    }

    /// The largest that a new node on `host` should be.
    pub(crate) fn largest(&self, meters: &Meters, host: Option<HostRoom>) -> Size {
        let Size { cpus, memory } = self.ceiling(meters, host, Size::default()).at_most(meters.preferred);
        Size { cpus, memory: Bytes(memory.0 - memory.0 % MEMORY_STEP.0) }
    }

    /// The largest that a node on `host` can become, if it has `paid` already.
    pub(super) fn ceiling(&self, meters: &Meters, host: Option<HostRoom>, paid: Size) -> Size {
        let least = |limits: &[LimitId], own: Option<LimitId>| {
            limits.iter().copied().chain(own).map(|id| self.left(id)).min().unwrap_or(u64::MAX)
        };
        let cpus = least(&meters.cpus, None).saturating_add(paid.cpus.into());
        let cpus = cpus.min(least(&[], host.and_then(|host| host.cpus)));
        let memory = paid.memory + Bytes(least(&meters.memory, host.map(|host| host.memory)));
        Size { cpus: cpus.try_into().unwrap_or(u32::MAX), memory }
    }

    pub(crate) fn charge_node(&mut self, site: &Site, size: Size) {
        let host = self.admit(&site.meters, size).ok().flatten();
        self.charge(site);
        self.charge_growth(&site.meters, host, Size::default(), size);
    }

    pub(super) fn charge_growth(&mut self, meters: &Meters, host: Option<HostRoom>, from: Size, to: Size) {
        meters.cpus.iter().for_each(|id| self.take(*id, (to.cpus - from.cpus).into()));
        let memory = meters.memory.iter().copied().chain(host.map(|host| host.memory));
        memory.for_each(|id| self.take(id, to.memory.0 - from.memory.0));
    }
}
