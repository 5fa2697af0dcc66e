//! Twenty launches at once of an image that has not been fetched. Run by `scripts/bench images`.
//!
//! The zone is the Proxmox stand-in, because there nodeherd itself also uploads the image.

#[path = "../tests/support/mod.rs"]
mod support;

use support::{fake_api::Fake, files::Files, proxmox::Pve, *};

fn main() {
    println!("image | downloads | uploads of it | peak memory");
    for mib in [16, 256, 1024] {
        let (fake, files) = (Fake::start(Pve::new(&["pve1", "pve2"])), Files::start());
        fake.state().hosts.values_mut().for_each(|host| host.memory *= 4);
        files.publish("a.qcow2", &files::image(1, mib << 20));
        let zone = proxmox::zone("a", &fake.url) + "max_launches = 20\n";
        let herd = Herd::start(&[lab::least_rights(), &zone, &files.table("base", "a.qcow2")].concat());
        herd.create("bench", json!({"image": "base", "minSize": 20, "maxSize": 20}));
        until("the VMs to start", || herd.list("/vms?phase=Booting").len() == 20);
        let (downloads, uploads) = (files.requests("a.qcow2"), fake.count("/upload") - 20);
        println!("{mib} MiB | {downloads} | {uploads} | {} MiB", herd.memory_mib("VmHWM"));
    }
}
