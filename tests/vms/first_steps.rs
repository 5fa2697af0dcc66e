use crate::support::*;

#[test]
fn init_finds_the_cluster_and_libvirt_and_doctor_agrees() {
    lab::virsh("vol-create-as default a-blank-disk.qcow2 1G --format qcow2");
    let herd = Herd::prepare("");
    herd.cli("init --force", "").unwrap();
    let config = std::fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    assert!(config.contains("provider = \"libvirt\"") && config.contains("192.168.122.1:8081"), "{config}");
    assert!(herd.cli("doctor", "").unwrap().contains("ok    zone libvirt image: node.qcow2"));

    herd.configure(&lab::libvirt_zone("image = 'none.qcow2'\nnetwork = 'none'"));
    let report = herd.cli("doctor", "").unwrap_err();
    assert!(report.contains("FAIL  zone a network") && report.contains("FAIL  zone a image"), "{report}");
}
