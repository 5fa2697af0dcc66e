//! Running VMs hold these hashes. A release that computes others would replace every node.

use nodeherd::internals::{config::Config, model::*};
use serde_json::json;

const CONFIG: &str = "
    [bootstrap]
    ssh_keys = ['ssh-ed25519 AAAA one']
    env = { HTTP_PROXY = 'http://proxy:3128' }
    pre_join = 'true'
    cloud_init_file = 'base.yaml'
    [machine_types.big]
    cpus = 4
    memory = '1536Mi'
    disk = '20Gi'
    resources = { 'nvidia.com/gpu' = 1 }
    proxmox = { cpu = 'host', pci = ['gpu'] }
    hetzner.server_type = 'cpx22'
    [zones]
    libvirt = { provider = 'libvirt', image = 'debian' }
    multipass = { provider = 'multipass', network = 'br0' }
    proxmox = { provider = 'proxmox', url = 'https://pve:8006', token_file = 'pve', image = '9000' }
    hetzner = { provider = 'hetzner', token_file = 'hcloud', location = 'fsn1', image = 'debian-12', network = 'nodes' }
";

#[test]
fn the_hashes_of_format_1_stay() {
    let folder = tempfile::tempdir().unwrap();
    let base = "runcmd: [[echo, no, 0644, y]]\nb: {z: 1.5, a: !!binary aGk=, n: ~}\nwhen: 2026-01-02\nl: &l [1]\nm: {<<: {k: *l}}\n7: true";
    for (file, text) in [
        ("base.yaml", base),
        ("pve", crate::support::proxmox::TOKEN),
        ("hcloud", crate::support::hetzner::TOKEN),
    ] {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let catalog = Config::parse(CONFIG, folder.path()).unwrap().catalog;
    let plain = Definition { machine_type: "big".into(), ..Definition::default() };
    let full = Definition {
        image: Some("ubuntu".into()),
        kubernetes_version: "1.34.3".parse().ok(),
        kubelet_args: [("max-pods".into(), "42".into())].into(),
        cloud_init: Some("packages: [htop]".into()),
        mounts: vec![Mount { host_path: "/srv".into(), guest_path: "/mnt".into() }],
        placement: Placement::Spread,
        ..plain.clone()
    };
    let revision = |group, zone: &str| {
        let all = json!(Revision::current(group, &catalog, &zone.into(), "1.34.1".parse().ok()));
        json!({"group": all["group"], "surroundings": all["surroundings"]})
    };
    let now = json!([
        revision(&plain, "libvirt"),
        revision(&full, "multipass"),
        revision(&plain, "proxmox"),
        revision(&plain, "hetzner")
    ]);
    let released: serde_json::Value = serde_json::from_str(include_str!("revisions.json")).unwrap();
    assert_eq!(now, released);
}

#[test]
fn hashes_of_another_version_replace_nothing() {
    let read = |version: Option<u32>, hash: &str| -> Revision {
        let mut stored = json!({"group": {"image": hash}, "surroundings": {}});
        version.into_iter().for_each(|version| stored["version"] = version.into());
        serde_json::from_value(stored).unwrap()
    };
    assert!(read(None, "a").drift_to(&read(Some(1), "b")).is_some());
    assert!(read(None, "a").drift_to(&read(Some(2), "b")).is_none());
}
