//! `nodeherd init`: writes a starting configuration from what is on this host.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use toml::Value;

use crate::{
    cli::output::say,
    cluster::kubernetes::Access,
    provider::{libvirt, multipass},
};

const LOOK_LIMIT: Duration = Duration::from_secs(15);

#[derive(Default)]
struct Findings {
    kubeconfigs: Vec<PathBuf>,
    context: Option<String>,
    ssh_keys: Vec<String>,
    libvirt: Option<libvirt::Survey>,
    has_multipass: bool,
}

pub async fn run(path: &Path, force: bool) -> anyhow::Result<()> {
    let (text, notes) = render(&look().await);
    let file = fs::File::options().write(true).create_new(!force).create(force).truncate(true).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
    let advice = if path.exists() && !force { "; --force replaces it" } else { "" };
    written.with_context(|| format!("cannot write {}{advice}", path.display()))?;
    say(format!(
        "{}\n\nWrote {1}. Next:\n  nodeherd doctor --config {1}\n  nodeherd serve --config {1}",
        notes.join("\n"),
        path.display()
    ));
    Ok(())
}

async fn look() -> Findings {
    let home = std::env::home_dir().unwrap_or_default();
    let access = Access::of_environment(&[home.join(".kube/config"), "/etc/kubernetes/admin.conf".into()]);
    let keys =
        ["ed25519", "ecdsa", "rsa"].map(|kind| fs::read_to_string(home.join(format!(".ssh/id_{kind}.pub"))));
    let uri = std::env::var("LIBVIRT_DEFAULT_URI").unwrap_or("qemu:///system".into());
    let (libvirt, multipass) = tokio::join!(
        tokio::time::timeout(LOOK_LIMIT, libvirt::survey(uri)),
        tokio::time::timeout(LOOK_LIMIT, multipass::answers())
    );
    Findings {
        kubeconfigs: access.files.iter().filter_map(|path| std::path::absolute(path).ok()).collect(),
        context: access.current_context(),
        ssh_keys: keys.into_iter().flatten().map(|key| key.trim().to_owned()).collect(),
        libvirt: libvirt.ok().and_then(Result::ok),
        has_multipass: multipass.unwrap_or(false),
    }
}

/// The file, and what a person should know about it.
fn render(found: &Findings) -> (String, Vec<String>) {
    let quoted = |text: &str| Value::from(text).to_string();
    let mut text = "# docs/configuration.md describes every key.\nlisten = \"127.0.0.1:8080\"\ndata_dir = \"nodeherd-data\"\n".to_owned();
    let mut notes = Vec::new();
    let paths: Vec<_> = found.kubeconfigs.iter().map(|path| path.display().to_string()).collect();
    if paths.is_empty() {
        text += "\n[cluster]\nsimulated = true   # For a real one: kubeconfig = \"PATH\"\n";
        notes.push("Cluster: found no kubeconfig, so it is simulated. Set KUBECONFIG, or see docs/multipass.md to make one.".into());
    } else {
        let files =
            if let [path] = &paths[..] { Value::from(path.clone()) } else { Value::from(paths.clone()) };
        text += &format!("\n[cluster]\nkubeconfig = {files}\n");
        // Named, so that `kubectl config use-context` does not move nodeherd to another cluster.
        text.extend(found.context.iter().map(|context| format!("context = {}\n", quoted(context))));
        notes.push(match &found.context {
            Some(context) => format!("Cluster: context {context} of {}", paths.join(", ")),
            None => format!("Cluster: no context is current in {}, so set cluster.context", paths.join(", ")),
        });
    }
    if !found.ssh_keys.is_empty() {
        text += &format!("\n[bootstrap]\nssh_keys = {}\n", Value::from(found.ssh_keys.clone()));
        notes.push("SSH: your public keys go to every VM".into());
    }
    text += "\n[machine_types.small]\ncpus = 2\nmemory = \"4Gi\"\ndisk = \"20Gi\"\n";

    let is_real = !found.kubeconfigs.is_empty();
    if let Some(host) = found.libvirt.as_ref().filter(|_| is_real) {
        let (uri, pool, network) = (quoted(&host.uri), quoted(&host.pool), quoted(&host.network));
        let image = host.image.as_deref().unwrap_or("debian-12.qcow2");
        text += &format!(
            "\n[zones.libvirt]\nprovider = \"libvirt\"\nuri = {uri}\npool = {pool}\nnetwork = {network}\nimage = {}\n",
            quoted(image)
        );
        if let Some(address) = host.local_address {
            text += &format!(
                "\n# Booting VMs report their progress here.\n[guest]\nlisten = \"{address}:8081\"\n"
            );
        }
        notes.push(match host.image {
            Some(_) => format!("Zone libvirt: {}, with the image {image}. Check that this is a cloud image, and no VM's disk.", host.uri),
            None => format!("Zone libvirt: {}. Its pool has no image yet; docs/your-cluster.md shows how to add {image}.", host.uri),
        });
    }
    if found.has_multipass && is_real {
        text += "\n[zones.multipass]\nprovider = \"multipass\"\nimage = \"24.04\"\nmax_memory = \"8Gi\"   # Multipass does not check the host's memory.\n";
        notes.push("Zone multipass: Ubuntu 24.04, in up to 8Gi of memory".into());
    }
    if !text.contains("[zones.") {
        text += "\n[zones.sim]\nprovider = \"sim\"\n";
        notes.push(
            if is_real {
                "Zone sim: neither libvirt nor Multipass answers, so machines are simulated"
            } else {
                "Zone sim: simulated machines"
            }
            .into(),
        );
    }
    (text, notes)
}
