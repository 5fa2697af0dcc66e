//! Finds the group, the VM or the machine that a command names.

use anyhow::{Context, bail};
use clap::{Args, ValueEnum};

use super::{client::Client, strays};
use crate::{
    api::{GroupView, VmView},
    model::Phase,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Kind {
    #[value(aliases = ["group", "node-groups", "node-group", "nodegroups", "nodegroup"])]
    Groups,
    #[value(alias = "vm")]
    Vms,
    #[value(alias = "zone")]
    Zones,
    #[value(alias = "host")]
    Hosts,
    #[value(alias = "image")]
    Images,
    #[value(alias = "machine-type")]
    MachineTypes,
    #[value(alias = "event")]
    Events,
    #[value(aliases = ["pending", "pods"])]
    PendingPods,
    KeptNodes,
    Cluster,
}

#[derive(Args)]
pub struct Subject {
    /// `group NAME`, `vm NAME`, or only the name.
    #[arg(required = true, num_args = 1..=2, value_name = "NAME")]
    words: Vec<String>,
}

pub enum Found {
    Group(Box<GroupView>),
    Vm(Box<VmView>),
    Stray(Box<strays::Stray>),
}

impl Subject {
    pub async fn find(&self, client: &Client) -> anyhow::Result<Found> {
        let (name, kind) = self.words.split_last().context("a name is needed")?;
        let wanted = match kind.first().map(|kind| Kind::from_str(kind, true)) {
            Some(Ok(Kind::Groups)) => return Ok(Found::Group(client.get(&["node-groups", name]).await?)),
            Some(Ok(Kind::Vms)) => "VM",
            Some(_) => bail!("`{}` is neither `group` nor `vm`; give one name at a time", kind[0]),
            None => match client.find(&["node-groups", name]).await? {
                Some(group) => return Ok(Found::Group(group)),
                None => "group or VM",
            },
        };
        // An orphan can have a record that says Deleted.
        let vm: Option<Box<VmView>> = client.find(&["vms", name]).await?;
        let stray = if vm.as_ref().is_none_or(|vm| vm.phase == Phase::Deleted) {
            strays::find(client, name).await?.map(Box::new)
        } else {
            None
        };
        let found = stray.map(Found::Stray).or(vm.map(Found::Vm));
        found.with_context(|| {
            format!("there is no {wanted} `{name}`{}", if kind.is_empty() { "" } else { " (VmNotFound)" })
        })
    }
}
