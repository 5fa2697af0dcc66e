//! Makes a domain and its volumes, picking up wherever an earlier try stopped.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use askama::Template;

use super::{
    Libvirt, Owned,
    domain::{DomainXml, Volumes},
    parse,
};
use crate::{
    model::{Arch, Bytes, Failure, FailureCode, VmName},
    provider::{Launch, Result, locks, seed},
};

fn internal(error: impl ToString) -> Failure {
    FailureCode::Internal.because(error.to_string())
}

pub(super) struct Processor {
    /// As libvirt names it.
    arch: String,
    has_kvm: bool,
}

impl Libvirt {
    pub(super) async fn create(&self, launch: &Launch) -> Result<()> {
        let mut existing = self.find(&launch.name).await?;
        // libvirt goes on with a start whose client was killed, and that start may still fail.
        while let Some(domain) = existing.as_ref().filter(|domain| domain.is_active)
            && self
                .virsh
                .run(&["domstate", "--reason", "--domain", &domain.uuid])
                .await?
                .contains("starting up")
        {
            tokio::time::sleep(Duration::from_millis(100)).await;
            existing = self.find(&launch.name).await?;
        }
        if existing.as_ref().is_some_and(|domain| domain.is_active) {
            return Ok(());
        }
        let ((image, _in_use), _reservation) =
            tokio::try_join!(self.base_image(launch), self.reserve(launch.machine.memory))?;
        let volumes = Volumes::of(&launch.name);
        if existing.is_none() {
            self.define(launch, &volumes).await?;
        }
        self.make_volumes(launch, &volumes, &image).await?;
        let vanished = || FailureCode::VmVanished.because("the domain was removed while it was being made");
        let domain = self.find(&launch.name).await?.ok_or_else(vanished)?;
        match self.switch("start", &launch.name, &domain, true).await {
            Err(failure) if failure.message.contains(&volumes.console) => {
                tracing::warn!(%failure, "starting the VM without a console log; set `console_log = false` in its zone");
                self.start_without_console_log(&launch.name, &domain).await
            }
            started => started,
        }
    }

    /// SELinux does not let libvirt's log daemon write in a pool.
    async fn start_without_console_log(&self, name: &VmName, domain: &Owned) -> Result<()> {
        let xml = self.virsh.run(&["dumpxml", "--domain", &domain.uuid]).await?;
        let rest: String =
            xml.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("<log file=")).collect();
        self.virsh.feed(&["define", "--file", "/dev/stdin"], rest.as_bytes()).await?;
        self.switch("start", name, domain, true).await
    }

    /// Holds `memory` against other launches until the result is dropped.
    async fn reserve(&self, memory: Bytes) -> Result<Arc<Bytes>> {
        let mut reserved = self.reserved.lock().await;
        reserved.retain(|launch| launch.strong_count() > 0);
        let in_flight = reserved.iter().filter_map(Weak::upgrade).fold(Bytes(0), |sum, memory| sum + *memory);
        let free = self.free_memory(&self.domain_stats().await?).await?.saturating_sub(in_flight);
        if free < memory {
            return Err(FailureCode::HostFull
                .because(format!("the VM needs {memory} of memory, and the host has {free} free")));
        }
        let reservation = Arc::new(memory);
        reserved.push(Arc::downgrade(&reservation));
        Ok(reservation)
    }

    pub(super) async fn find_image(&self, name: &str) -> Result<parse::Image> {
        let pool = &self.settings.pool;
        let describe = ["vol-dumpxml", "--pool", pool, "--vol", name];
        let mut xml = self.virsh.run(&describe).await;
        if xml.is_err() {
            self.virsh.try_refresh(pool).await;
            xml = self.virsh.run(&describe).await;
        }
        parse::image(&xml.map_err(|failure| {
            match failure.code {
                FailureCode::ProviderFailed => FailureCode::ImageNotFound
                    .because(format!("pool {pool} has no volume {name} ({})", failure.message)),
                _ => failure,
            }
        })?)
    }

    async fn base_image(&self, launch: &Launch) -> Result<(parse::Image, Option<locks::ImageInUse>)> {
        let name =
            launch.image.as_ref().ok_or_else(|| FailureCode::ImageNotFound.because("no image is set"))?;
        let (image, in_use) = match &launch.image_file {
            Some(fetched) => {
                let (copy, in_use) = self.use_copy(fetched).await?;
                (
                    parse::Image {
                        format: fetched.build.format.to_string(),
                        ..self.find_image(&copy).await?
                    },
                    Some(in_use),
                )
            }
            None => (self.find_image(name).await?, None),
        };
        if image.size > launch.machine.disk {
            let needed = Bytes::from_mib(image.size.0.div_ceil(1 << 20));
            let why = format!("image {name} needs a disk of {needed}, not {}", launch.machine.disk);
            return Err(FailureCode::DiskTooSmall.because(why));
        }
        Ok((image, in_use))
    }

    async fn define(&self, launch: &Launch, volumes: &Volumes) -> Result<()> {
        let no_files = || FailureCode::StorageNotReady.because("the storage pool does not hold files");
        let host = self.processor.get_or_try_init(|| self.detect_processor()).await?;
        let arch = match launch.machine.arch {
            Some(Arch::Arm64) => "aarch64",
            None if host.arch != "x86_64" => {
                let why = format!("the host is {}, so the machine type needs an `arch`", host.arch);
                return Err(FailureCode::ProviderFailed.because(why));
            }
            _ => "x86_64",
        };
        let pools = launch.machine.pci_pools();
        let lock = locks::lock_of(self.host().await?.name.as_str(), "PCI devices");
        let (_guard, devices) = if pools.is_empty() {
            (None, Vec::new())
        } else {
            (Some(lock.write().await), self.free_devices(pools).await?)
        };
        let xml = DomainXml {
            name: &launch.name,
            installation: &self.owner.id,
            machine: &launch.machine,
            settings: &self.settings,
            folder: &self.pool().await?.folder.ok_or_else(no_files)?,
            volumes,
            kvm: host.has_kvm && host.arch == arch,
            arch,
            devices: &devices,
        };
        self.virsh
            .feed(&["define", "--file", "/dev/stdin"], xml.render().map_err(internal)?.as_bytes())
            .await
            .map(drop)
    }

    /// `/dev/kvm` can exist on a CPU that cannot run guests, so the CPU is asked too.
    async fn detect_processor(&self) -> Result<Processor> {
        let xml = self.virsh.run(&["capabilities"]).await?;
        let parse::Capabilities { arch, offers_kvm } = parse::capabilities(&xml)?;
        let expand = ["cpu-baseline", "--features", "--file", "/dev/stdin"];
        let has_kvm = offers_kvm
            && (arch != "x86_64"
                || parse::has_virtualisation(&self.virsh.feed(&expand, xml.as_bytes()).await?)?);
        Ok(Processor { arch, has_kvm })
    }

    async fn make_volumes(&self, launch: &Launch, volumes: &Volumes, image: &parse::Image) -> Result<()> {
        let pool = self.settings.pool.as_str();
        let seed = seed::image(launch, &launch.name.mac_address())?;
        let overlay =
            ["--format", "qcow2", "--backing-vol", &image.path, "--backing-vol-format", &image.format];
        let raw = ["--format", "raw"];
        let mut wanted = vec![
            (&volumes.disk, launch.machine.disk.0, &overlay[..]),
            (&volumes.seed, seed.len() as u64, &raw),
        ];
        let data: Vec<_> = (0..launch.machine.data_disks.len()).map(|index| volumes.data(index)).collect();
        wanted.extend(
            data.iter().zip(&launch.machine.data_disks).map(|(name, size)| (name, size.0, &overlay[..2])),
        );
        if self.settings.console_log {
            wanted.push((&volumes.console, 0, &raw));
        }
        let existing = self.virsh.volumes(pool).await?;
        for (name, bytes, format) in wanted.into_iter().filter(|(name, ..)| !existing.contains(name)) {
            let create = ["vol-create-as", "--pool", pool, "--name", name, "--capacity", &bytes.to_string()];
            self.virsh.run(&[&create, format].concat()).await?;
        }
        let upload = ["vol-upload", "--pool", pool, "--vol", &volumes.seed, "--file", "/dev/stdin"];
        self.virsh.feed(&upload, &seed).await.map(drop)
    }
}
