//! `nodeherd bake`: boots an image once, installs the node's programs, and keeps the result as a new image.
//!
//! It is an installation of its own, in a folder of the data directory, so it can run beside the service.
//! The next bake removes whatever a killed one has left. So does the service, in time.

mod builder;
mod identity;

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use builder::{ImageBuilder, can_bake, open_zone};
use indicatif::ProgressBar;

use super::{
    describe::with_hint,
    errands::borrow_zone,
    output::{remark, say},
};
use crate::{
    app::{data_dir, stop_signal},
    cluster::{Cluster, kubernetes::Kubernetes},
    config::{ClusterSource, Config, DEFAULT_CONFIG},
    images,
    model::{
        Catalog, Download, JoinTarget, KubernetesVersion, MachineType, NamedImage, ProviderKind, ZoneName,
        is_published_image,
    },
    provider::{ImageFile, Provider},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The image to start from: a name that nodeherd knows, one of `[images]`, or a volume or template of the zone.
    image: String,
    /// The zone that gets the new image. Default: the only libvirt or Proxmox zone.
    #[arg(long)]
    zone: Option<String>,
    /// The new image's name. Default: IMAGE-k8s-VERSION, with `.qcow2` on libvirt.
    #[arg(long)]
    name: Option<String>,
    /// The version to install, such as 1.34 or 1.34.3. Default: the cluster's.
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<KubernetesVersion>,
    /// It gives the architecture and the firmware, and the new image needs a disk of at least its size. Default: the one
    /// with the smallest disk.
    #[arg(long, value_name = "NAME")]
    machine_type: Option<String>,
    /// The configuration file.
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
}

pub async fn run(arguments: Arguments) -> anyhow::Result<()> {
    let mut config = Config::load(&arguments.config)?;
    ensure!(
        config.catalog.join_method.has_shell(),
        "Talos installs no packages, so there is nothing to bake"
    );
    ensure!(
        !config.bootstrap.method.traits().runs_own_script,
        "with `join = \"script\"`, nodeherd installs nothing, so there is nothing to bake"
    );
    let zone = choose_zone(&config.catalog, arguments.zone)?;
    borrow_zone(&mut config, &zone).await?;
    let machine = choose_machine(&config.catalog, arguments.machine_type)?;
    let (version, target) = find_version(&config, arguments.kubernetes_version).await?;

    let folder = config.data_dir.join("bake");
    let _alone = data_dir::lock(&folder)?;
    let installation = identity::choose(&config, &folder).await?;
    let provider = open_zone(&config, &zone, &installation)?;
    let settings = &config.catalog.zones[&zone];
    let source = settings.resolve_image(Some(&arguments.image)).unwrap_or_default();
    let name = arguments.name.unwrap_or_else(|| default_name(&source, version, settings.provider));
    check_name(&name, &config.catalog)?;

    let interrupted = stop_signal()?;
    let builder = ImageBuilder { config: &config, zone: &zone, provider: &provider, installation };
    let bake = async {
        builder.clean().await.context("cannot remove what an earlier bake has left")?;
        let mut hosts = provider.hosts_without(&name).await.map_err(with_hint)?;
        ensure!(!hosts.is_empty(), "zone {zone} has an image {name} already; choose another with --name");
        let listing = provider.list().await.map_err(with_hint)?;
        let image = match config.catalog.image_to_fetch(&zone, &source, machine.arch, &listing) {
            Some(image) => Some(fetch(&image, &config.catalog.images.cache).await?),
            None => None,
        };
        // On shared storage, the first template serves all hosts.
        while let Some(host) = hosts.pop() {
            say(format!("Baking {name} from {source} on host {host}, with Kubernetes {version}."));
            let spec = builder::ImageSpec {
                source: &source,
                source_file: image.as_ref(),
                host: &host,
                machine: &machine,
                version,
                target: &target,
                name: &name,
            };
            builder.bake(&spec).await?;
            let left = provider.hosts_without(&name).await.map_err(with_hint)?;
            hosts.retain(|host| left.contains(host));
        }
        anyhow::Ok(())
    };
    let baked = tokio::select! {
        baked = bake => baked,
        _ = interrupted => Err(anyhow!("interrupted")),
    };
    let cleaned =
        builder.clean().await.context("cannot remove the bake's machine; the next bake tries again");
    if baked.is_err()
        && let Err(error) = &cleaned
    {
        remark(format!("{error:#}"));
    }
    baked.and(cleaned)?;
    say(format!("Zone {zone} now has the image {name}. Set it as `image` in the zone or in a group."));
    Ok(())
}

fn choose_zone(catalog: &Catalog, asked: Option<String>) -> anyhow::Result<ZoneName> {
    let able: Vec<_> =
        catalog.zones.keys().filter(|zone| can_bake(catalog, zone)).map(ZoneName::as_str).collect();
    match (asked.as_deref(), &able[..]) {
        (_, []) => Err(anyhow!("only libvirt and Proxmox zones can bake, and the configuration has none")),
        (None, [only]) => Ok((*only).into()),
        (Some(zone), _) if able.contains(&zone) => Ok(zone.into()),
        _ => Err(anyhow!("--zone must be one of the libvirt and Proxmox zones: {}", able.join(", "))),
    }
}

/// Without its devices and data disks, which an image has no use for.
fn choose_machine(catalog: &Catalog, asked: Option<String>) -> anyhow::Result<MachineType> {
    let types = catalog
        .machine_types
        .iter()
        .filter(|(name, _)| asked.as_ref().is_none_or(|asked| asked == name.as_str()));
    let machine = types.map(|(_, machine)| machine).min_by_key(|machine| (machine.disk, machine.memory));
    let mut machine =
        machine.with_context(|| format!("there is no machine type `{}`", asked.unwrap_or_default()))?.clone();
    if let Some(size) = &mut machine.proxmox {
        size.pci.clear();
    }
    Ok(MachineType { libvirt: None, data_disks: Vec::new(), ..machine })
}

async fn find_version(
    config: &Config,
    asked: Option<KubernetesVersion>,
) -> anyhow::Result<(KubernetesVersion, JoinTarget)> {
    let look = async {
        let ClusterSource::Kubernetes(access, joining) = &config.cluster else {
            return Err(anyhow!("it is simulated"));
        };
        let cluster = Kubernetes::connect(access)?.joined_by(joining.clone());
        Ok(tokio::time::timeout(config.catalog.timeouts.provider_call, cluster.describe()).await??)
    };
    match (look.await, asked) {
        (Ok(info), _) => Ok((asked.unwrap_or(info.version.without_patch()), info.join.unwrap_or_default())),
        (Err(_), Some(version)) => Ok((version, JoinTarget::default())),
        (Err(error), None) => {
            Err(error.context("cannot read the cluster's version; --kubernetes-version does without"))
        }
    }
}

fn default_name(source: &str, version: KubernetesVersion, provider: ProviderKind) -> String {
    let stem =
        [".qcow2", ".img", ".raw"].iter().find_map(|ending| source.strip_suffix(ending)).unwrap_or(source);
    let stem = stem
        .split("-k8s-")
        .next()
        .unwrap_or(stem)
        .replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
    format!("{stem}-k8s-{version}{}", if provider == ProviderKind::Libvirt { ".qcow2" } else { "" })
}

fn check_name(name: &str, catalog: &Catalog) -> anyhow::Result<()> {
    // Proxmox names a template as a host.
    let is_plain = name.len() <= 63 && name.to_ascii_lowercase().split('.').all(crate::model::is_dns_label);
    ensure!(
        is_plain && !name.starts_with("nodeherd-"),
        "--name must be up to 63 letters, digits, dots and dashes, and not start with `nodeherd-`"
    );
    let is_taken = is_published_image(name) || catalog.images.configured.contains_key(name);
    ensure!(!is_taken, "{name} is the name of an image that nodeherd fetches; choose another with --name");
    Ok(())
}

async fn fetch(image: &NamedImage, cache: &Path) -> anyhow::Result<ImageFile> {
    let bar = ProgressBar::new_spinner();
    let mut told = None;
    let tell = |progress: Download| {
        if told.replace(progress.rounded()) != Some(progress.rounded()) {
            let text = format!("downloading image {}: {}", image.name, progress.rounded());
            if bar.is_hidden() { remark(text) } else { bar.set_message(text) }
        }
    };
    let build = images::download(image, cache, tell).await.map_err(with_hint)?;
    Ok(images::file_of(cache, &build))
}
