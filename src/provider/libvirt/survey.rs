//! What a host has to offer, for a first configuration.

use std::net::{Ipv4Addr, TcpListener};

use super::{parse, virsh::Virsh};
use crate::{model::Bytes, provider::Result};

/// A disk with less in it is blank.
const SMALLEST_SYSTEM: Bytes = Bytes(32 << 20);

pub struct Survey {
    pub uri: String,
    pub pool: String,
    pub network: String,
    pub image: Option<String>,
    /// This host's own address on the network, if it is the one that runs libvirt.
    pub local_address: Option<Ipv4Addr>,
}

pub async fn survey(uri: String) -> Result<Survey> {
    let virsh = Virsh { uri };
    let pool = pick(&virsh, "pool-list").await?;
    let network = pick(&virsh, "net-list").await?;
    // A disk that a domain writes to would be a ruinous base image.
    let disks = virsh.run(&["domstats", "--block"]).await?;
    let is_image = |name: &String| {
        (name.ends_with(".qcow2") || name.ends_with(".img"))
            && !name.starts_with("nodeherd-")
            && !disks.lines().any(|line| line.ends_with(&format!("/{name}")))
    };
    let mut image = None;
    for name in virsh.volumes(&pool).await.unwrap_or_default().into_iter().filter(is_image) {
        let xml = virsh.run(&["vol-dumpxml", "--pool", &pool, "--vol", &name]).await.unwrap_or_default();
        if parse::image(&xml).is_ok_and(|found| found.backing.is_none() && found.allocation > SMALLEST_SYSTEM)
        {
            image = Some(name);
            break;
        }
    }
    let xml = virsh.run(&["net-dumpxml", "--network", &network]).await.unwrap_or_default();
    let local_address =
        parse::network_address(&xml).filter(|address| TcpListener::bind((*address, 0)).is_ok());
    Ok(Survey { uri: virsh.uri, pool, network, image, local_address })
}

/// Starts libvirt's default pool and network on a host that has no active one, and tells what it did.
pub async fn prepare_host(uri: String) -> Result<Vec<&'static str>> {
    let virsh = Virsh { uri };
    let mut done = Vec::new();
    if virsh.run(&["pool-list", "--name"]).await?.trim().is_empty() {
        if virsh.run(&["pool-uuid", "--pool", "default"]).await.is_err() {
            virsh.run(&["pool-define-as", "default", "dir", "--target", "/var/lib/libvirt/images"]).await?;
        }
        virsh.run(&["pool-start", "--build", "--pool", "default"]).await?;
        virsh.run(&["pool-autostart", "--pool", "default"]).await?;
        done.push("storage pool");
    }
    // The packages define it, and some leave it off.
    if virsh.run(&["net-list", "--name"]).await?.trim().is_empty() {
        virsh.run(&["net-start", "--network", "default"]).await?;
        virsh.run(&["net-autostart", "--network", "default"]).await?;
        done.push("network");
    }
    Ok(done)
}

/// `default`, unless only others are active.
async fn pick(virsh: &Virsh, listing: &str) -> Result<String> {
    let active = virsh.run(&[listing, "--name"]).await?;
    Ok(active
        .lines()
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .min_by_key(|name| *name != "default")
        .unwrap_or("default")
        .into())
}
