//! `nodeherd init`: writes a starting configuration from what it finds, and from a few answers.

mod cluster;
mod proxmox;
mod render;

use std::{
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use tokio::time::timeout;

use self::{
    cluster::LOOK_LIMIT,
    render::{DEFAULT_IMAGE, Findings, TOKEN_FILE},
};
use super::output::say;
use crate::{
    config::DEFAULT_CONFIG,
    images,
    model::{Arch, ImageSettings},
    provider::{libvirt, multipass},
};

const GROUP_FILE: &str = "group.yaml";

#[derive(clap::Args)]
pub struct Arguments {
    /// The configuration file.
    #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// Replace the file if it exists.
    #[arg(long)]
    force: bool,
    /// The address of a Proxmox host. At a terminal, init asks for it. The token is read from standard input.
    #[arg(long, value_name = "ADDRESS")]
    proxmox: Option<String>,
    /// For a Talos cluster, the file with its worker config. Default: worker.yaml, beside the configuration file.
    #[arg(long, value_name = "FILE")]
    talos_config: Option<PathBuf>,
}

pub async fn run(Arguments { config: path, force, proxmox, talos_config }: Arguments) -> anyhow::Result<()> {
    // Before anyone is asked to make a token.
    ensure!(force || !path.exists(), "cannot write {}: it exists; --force replaces it", path.display());
    let worker_config = talos_config.clone().unwrap_or_else(|| path.with_file_name("worker.yaml"));
    let mut found = look(proxmox, &worker_config).await?;
    let is_talos =
        found.cluster.as_ref().is_some_and(|it| matches!(it.kind, Ok(cluster::Kind::Talos { .. })));
    if talos_config.is_some() && !is_talos {
        found.notes.push("Talos: found no Talos cluster, so --talos-config is not used".into());
    }
    let draft = render::render(&found);
    if let Some(proxmox) = &found.proxmox {
        write(&path.with_file_name(TOKEN_FILE), &format!("{}\n", proxmox.discovered.token), force, 0o600)?;
    }
    write(&path, &draft.config, force, 0o666)?;
    // Whatever has that name is the user's own work.
    let group = path.with_file_name(GROUP_FILE);
    if !group.exists() {
        write(&group, &draft.group, false, 0o666)?;
    }
    let flag = if path == Path::new(DEFAULT_CONFIG) {
        String::new()
    } else {
        format!(" --config {}", path.display())
    };
    say(format!(
        "{}\n\nWrote {}. Next:\n  nodeherd doctor{flag}\n  nodeherd serve{flag}\n  nodeherd apply --wait -f {}    # in another terminal",
        draft.notes.join("\n"),
        path.display(),
        group.display()
    ));
    Ok(())
}

fn write(path: &Path, text: &str, force: bool, mode: u32) -> anyhow::Result<()> {
    let file =
        fs::File::options().write(true).create_new(!force).create(force).truncate(true).mode(mode).open(path);
    let advice = if path.exists() && !force { "; --force replaces it" } else { "" };
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .with_context(|| format!("cannot write {}{advice}", path.display()))
}

async fn look(proxmox: Option<String>, worker_config: &Path) -> anyhow::Result<Findings> {
    let home = std::env::home_dir().unwrap_or_default();
    let keys =
        ["ed25519", "ecdsa", "rsa"].map(|kind| fs::read_to_string(home.join(format!(".ssh/id_{kind}.pub"))));
    let mut found = Findings {
        cluster: cluster::look(&home, worker_config).await?,
        ssh_keys: keys.into_iter().flatten().map(|key| key.trim().to_owned()).collect(),
        libvirt: None,
        has_multipass: false,
        proxmox: None,
        notes: Vec::new(),
    };
    if found.cluster.is_none() {
        ensure!(
            proxmox.is_none(),
            "found no kubeconfig, and Proxmox's VMs need a cluster to join; set KUBECONFIG"
        );
        return Ok(found);
    }
    found.proxmox = proxmox::ask(proxmox).await?;
    if found.proxmox.is_none() {
        let (libvirt, multipass) =
            tokio::join!(look_at_libvirt(&mut found.notes), timeout(LOOK_LIMIT, multipass::answers()));
        found.libvirt = libvirt;
        found.has_multipass = multipass.unwrap_or(false);
    }
    Ok(found)
}

/// Its `image` is left only if the published one cannot be had.
async fn look_at_libvirt(notes: &mut Vec<String>) -> Option<libvirt::Survey> {
    let uri = std::env::var("LIBVIRT_DEFAULT_URI").unwrap_or("qemu:///system".into());
    let survey = async || timeout(LOOK_LIMIT, libvirt::survey(uri.clone())).await.ok()?.ok();
    survey().await?;
    match libvirt::prepare_host(uri.clone()).await {
        Ok(done) => notes.extend(
            done.iter().map(|what| format!("libvirt: started the {what} `default`, and set it to autostart")),
        ),
        Err(failure) => {
            notes.push(format!("libvirt: cannot start its default pool and network: {}", failure.message))
        }
    }
    let mut host = survey().await?;
    if host.image.is_some() {
        let published = ImageSettings::default().named(DEFAULT_IMAGE, Arch::Amd64)?;
        if timeout(LOOK_LIMIT, images::check_source(&published)).await.is_ok_and(|checked| checked.is_ok()) {
            host.image = None;
        }
    }
    Some(host)
}
