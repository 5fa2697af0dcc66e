//! What a host may have or forbid: other processors, PCI devices, SELinux.

use nodeherd::internals::{
    model::VmName,
    provider::{Launch, Provider, libvirt::*},
};

use crate::{
    images::{empty_host, volumes},
    log, remove,
    support::{lab::*, *},
};

#[test]
fn arm64_guest_boots_and_reports_its_first_step() {
    let (tables, _files) = empty_host("arm", "arm64", "stock.qcow2");
    let machine = "[machine_types.arm]\ncpus = 1\nmemory = '1Gi'\ndisk = '4Gi'\narch = 'arm64'";
    // The lab has no packages for it, so its first step is its last.
    let bootstrap = "[bootstrap]\npackages_url = 'http://192.168.122.1:9/'";
    let herd = Herd::start(&format!("{tables}{}{machine}\n{bootstrap}", guest_listener(8112)));
    let cloud_init = "runcmd: ['uname -m >>/var/log/nodeherd-join.log']";
    herd.create("arm", json!({"minSize": 1, "machineType": "arm", "cloudInit": cloud_init}));
    let vm = herd.failed_vm("arm");
    assert!(vm["failure"]["step"] == "Packages" && log(&herd, &vm).contains("aarch64"), "{vm:#}");
    remove(&herd, "arm");
    until("the pool to be empty", || volumes("arm").is_empty());
}

/// The lab has no device to pass through, so a VM that is given one fails at its start.
#[test]
fn a_pci_device_that_any_domain_has_is_not_given_out() {
    let device = "<devices><hostdev mode='subsystem' type='pci'><source><address bus='0xf1' slot='0' function='0'/></source></hostdev></devices>";
    let theirs = empty_domain("has-a-gpu").replace("</os>", &format!("</os>{device}"));
    try_run("virsh", &["define", "/dev/stdin"], &theirs).unwrap();
    let machine =
        "[machine_types.gpu]\ncpus = 1\nmemory = '256Mi'\ndisk = '4Gi'\nlibvirt = { pci = ['gpu'] }";
    let herd = Herd::start(&format!(
        "{}{machine}\n[timeouts]\nbackoff = '10m'",
        libvirt_zone("pci = { gpu = ['f1:00.0'] }")
    ));
    for (code, cause) in [
        ("HostFull", "every device of the PCI pool gpu"),
        ("ProviderFailed", "passthrough of host PCI devices"),
    ] {
        let group = code.to_lowercase();
        herd.create(&group, json!({"minSize": 1, "machineType": "gpu"}));
        let failure = herd.failed_vm(&group)["failure"].take();
        assert!(failure["code"] == code && text(&failure["message"]).contains(cause), "{failure}");
        remove(&herd, &group);
        try_run("virsh", &["undefine", "has-a-gpu"], "").ok();
    }
}

/// SELinux refuses libvirt the file. Here, a folder in its place does.
#[tokio::test]
async fn a_vm_whose_console_log_is_refused_starts_without_one() {
    virsh("pool-create-as strict dir --build --target /var/lib/libvirt/strict");
    let name = VmName::generate(&"strict".into(), &"zzzzzz".into(), rand::random());
    let launch = Launch { name, ..conformance::launch("empty.qcow2") };
    std::fs::create_dir(format!("/var/lib/libvirt/strict/{}-console.log", launch.name)).unwrap();
    virsh("vol-create-as strict empty.qcow2 1G --format qcow2");
    virsh("pool-refresh strict");
    let attachment = Attachment::Network("default".into());
    let settings = LibvirtSettings {
        uri: "qemu:///system".into(),
        pool: "strict".into(),
        attachment,
        console_log: true,
    };
    let provider = Libvirt::new("zzzzzz".into(), settings);
    provider.launch(&launch).await.unwrap();
    assert_eq!(virsh(&format!("domstate {}", launch.name)), "running");
    provider.delete(&launch.name).await.unwrap();
    assert_eq!(volumes("strict"), ["empty.qcow2"]);
}
