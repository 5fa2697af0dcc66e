//! From the findings to the files, and to what a person should know about them.

use std::fmt::Display;

use toml::Value;

use super::{
    cluster::{self, Kind},
    proxmox,
};
use crate::{
    display,
    provider::{libvirt, proxmox::setup::OWN_NAME},
};

pub const DEFAULT_IMAGE: &str = "ubuntu-24.04";
pub const TOKEN_FILE: &str = "proxmox-token";

pub struct Findings {
    pub cluster: Option<cluster::Found>,
    pub ssh_keys: Vec<String>,
    pub libvirt: Option<libvirt::Survey>,
    pub has_multipass: bool,
    pub proxmox: Option<proxmox::Found>,
    /// What was done on the way, or could not be.
    pub notes: Vec<String>,
}

#[derive(Default)]
pub struct Draft {
    pub config: String,
    pub group: String,
    pub notes: Vec<String>,
    zones: Vec<&'static str>,
}

pub fn render(found: &Findings) -> Draft {
    let mut draft = Draft { notes: found.notes.clone(), ..Draft::default() };
    draft.config += "# docs/configuration.md describes every key.\nlisten = \"127.0.0.1:8080\"\ndata_dir = \"nodeherd-data\"\n";
    draft.cluster(found.cluster.as_ref());
    let talos = match found.cluster.as_ref().map(|cluster| &cluster.kind) {
        Some(Ok(Kind::Talos { version, .. })) => Some(format!("talos-{version}")),
        _ => None,
    };
    if !found.ssh_keys.is_empty() && talos.is_none() {
        draft.table("bootstrap");
        draft.key("ssh_keys", found.ssh_keys.clone());
        draft.notes.push("SSH: your public keys go to every VM".into());
    }
    draft.config += "\n[machine_types.small]\ncpus = 2\nmemory = \"4Gi\"\ndisk = \"20Gi\"\n";
    if cfg!(target_arch = "aarch64") && found.proxmox.is_none() {
        draft.key("arch", "arm64");
    }
    if let Some(proxmox) = &found.proxmox {
        draft.proxmox(proxmox, talos.as_deref().unwrap_or(DEFAULT_IMAGE));
        draft.guest_listener(proxmox.local_address.filter(|_| talos.is_none()));
    }
    if let Some(host) = &found.libvirt {
        draft.libvirt(host, talos.as_deref());
        draft.guest_listener(host.local_address.filter(|_| talos.is_none()));
    }
    if found.has_multipass && talos.is_none() {
        draft.zone("multipass");
        draft.config +=
            "image = \"24.04\"\nmax_memory = \"8Gi\"   # Multipass does not check the host's memory.\n";
        draft.notes.push("Zone multipass: Ubuntu 24.04, in up to 8Gi of memory".into());
    }
    if draft.zones.is_empty() {
        draft.zone("sim");
        draft.notes.push(match found.cluster {
            Some(_) => "Zone sim: neither libvirt nor Multipass answers, so machines are simulated. For Proxmox, give --proxmox.".into(),
            None => "Zone sim: simulated machines".into(),
        });
    }
    draft.group = format!(
        "# docs/node-groups.md describes every field.\nname: workers\nmachineType: small\nzones: [{}]\nminSize: 1\nmaxSize: 10\n",
        draft.zones[0]
    );
    draft
}

fn list(items: impl Iterator<Item = String>) -> String {
    items.reduce(|all, next| format!("{all}, {next}")).unwrap_or("none".into())
}

impl Draft {
    fn table(&mut self, name: &str) {
        self.config += &format!("\n[{name}]\n");
    }

    fn key(&mut self, key: &str, value: impl Into<Value>) {
        self.config += &format!("{key} = {}\n", value.into());
    }

    /// It is named after its provider.
    fn zone(&mut self, provider: &'static str) {
        self.table(&format!("zones.{provider}"));
        self.key("provider", provider);
        self.zones.push(provider);
    }

    fn cluster(&mut self, found: Option<&cluster::Found>) {
        self.table("cluster");
        let Some(cluster::Found { kubeconfigs, context, kind }) = found else {
            self.config += "simulated = true   # For a real one: kubeconfig = \"PATH\"\n";
            let note = "Cluster: found no kubeconfig, so it is simulated. Set KUBECONFIG, or see docs/multipass.md to make one.";
            return self.notes.push(note.into());
        };
        let paths: Vec<_> = kubeconfigs.iter().map(|path| path.display().to_string()).collect();
        self.key(
            "kubeconfig",
            if let [path] = &paths[..] { Value::from(path.clone()) } else { paths.clone().into() },
        );
        // Named, so that `kubectl config use-context` does not move nodeherd to another cluster.
        if let Some(context) = &context {
            self.key("context", context.as_str());
        }
        self.notes.push(match context {
            Some(context) => format!("Cluster: context {context} of {}", paths.join(", ")),
            None => format!("Cluster: no context is current in {}, so set cluster.context", paths.join(", ")),
        });
        let join = match kind {
            Ok(Kind::Kubeadm) => "kubeadm".into(),
            Ok(Kind::Rancher { method, server }) => {
                self.key("join", *method);
                if let Some(server) = &server {
                    self.key("endpoint", server.as_str());
                }
                match server {
                    Some(server) => format!(
                        "{method}, at {server}. If the servers share an address, set cluster.endpoint to that."
                    ),
                    None => format!("{method}. No server has a Node, so set cluster.endpoint."),
                }
            }
            Ok(Kind::Talos { version, worker_config }) => {
                self.key("join", "talos");
                self.key("talos_config", worker_config.display().to_string());
                format!("Talos {version}, with {}", worker_config.display())
            }
            Err(why) => {
                format!("kubeadm, unless you set cluster.join. The cluster's Nodes could not be read: {why}")
            }
        };
        self.notes.push(format!("Join: {join}"));
    }

    fn guest_listener(&mut self, address: Option<impl Display>) {
        if let Some(address) = address {
            self.config += &format!(
                "\n# Booting VMs report their progress here.\n[guest]\nlisten = \"{address}:8081\"\n"
            );
        }
    }

    fn libvirt(&mut self, host: &libvirt::Survey, talos: Option<&str>) {
        let own = host.image.as_deref().filter(|_| talos.is_none());
        let image = talos.or(own).unwrap_or(DEFAULT_IMAGE);
        self.zone("libvirt");
        for (key, value) in
            [("uri", &*host.uri), ("pool", &host.pool), ("network", &host.network), ("image", image)]
        {
            self.key(key, value);
        }
        self.notes.push(match own {
            Some(_) => format!(
                "Zone libvirt: {}, with its volume {image}, because {DEFAULT_IMAGE} cannot be downloaded. Check that this is a cloud image, and no VM's disk.",
                host.uri
            ),
            None => format!("Zone libvirt: {}. The first launch downloads {image}.", host.uri),
        });
    }

    fn proxmox(&mut self, proxmox::Found { url, discovered, .. }: &proxmox::Found, image: &str) {
        self.zone("proxmox");
        self.key("url", url.origin().ascii_serialization());
        for (key, value) in
            [("token_file", TOKEN_FILE), ("image", image), ("pool", OWN_NAME), ("seed_storage", OWN_NAME)]
        {
            self.key(key, value);
        }
        if let Some(bridge) = discovered.bridges.first() {
            self.key("bridge", bridge.as_str());
        }
        if !discovered.fingerprints.is_empty() {
            self.key("fingerprint", discovered.fingerprints.clone());
        }
        let hosts = discovered.hosts.iter().map(|(name, free)| match free {
            Some(free) => format!("{name} ({} free)", display::memory(free)),
            None => name.clone(),
        });
        let storages = discovered.storages.iter().map(|it| {
            format!(
                "{} ({} free{})",
                it.name,
                display::memory(&it.free),
                if it.is_granted { ", used" } else { "" }
            )
        });
        let bridges = discovered
            .bridges
            .iter()
            .enumerate()
            .map(|(index, name)| format!("{name}{}", if index == 0 { " (used)" } else { "" }));
        self.notes.push(format!(
            "Zone proxmox: the first launch downloads {image}. The token is in {TOKEN_FILE}.\n  Hosts:    {}\n  Storages: {}\n  Bridges:  {}",
            list(hosts),
            list(storages),
            list(bridges)
        ));
    }
}
