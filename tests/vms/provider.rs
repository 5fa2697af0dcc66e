use nodeherd::internals::provider::libvirt::*;

use crate::support::{lab::*, *};

#[tokio::test]
async fn libvirt_conforms() {
    virsh("vol-create-as default empty.qcow2 1G --format qcow2");
    let attachment = Attachment::Network("default".into());
    let settings = LibvirtSettings {
        uri: "qemu:///system".into(),
        pool: "default".into(),
        attachment,
        console_log: true,
    };
    let plant = |name: &str| {
        try_run("virsh", &["create", "--paused", "/dev/stdin"], &empty_domain(name)).unwrap();
    };
    let trace = |name: &str| Some(traces(name).join(", ")).filter(|traces| !traces.is_empty());
    let [ours, theirs] =
        [conformance::INSTALLATION, "hgfdcb"].map(|id| Libvirt::new(id.into(), settings.clone()));
    conformance::check(&ours, "empty.qcow2", plant, trace).await;
    conformance::check_adoption(&ours, &theirs, "empty.qcow2").await;
}
