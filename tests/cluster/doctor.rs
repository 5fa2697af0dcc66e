use crate::support::{lab::*, multipass::StandIn, *};

#[test]
fn the_documented_rights_are_enough_and_each_fault_has_a_fix() {
    let stand_in = StandIn::new(&[]);
    let herd = Herd::prepare(&format!(
        "{}{}{}",
        least_rights(),
        stand_in.zone("m", "image = '24.04'"),
        guest_listener(8110)
    ));
    let report = herd.cli("doctor", "").unwrap();
    assert!(report.contains("ok    token signing") && report.contains("ok    guest.url"), "{report}");
    assert_eq!(traces("doctor"), [""; 0]);

    let kubeconfig = dir().join("kubernetes/scheduler.conf");
    let guest = "[guest]\nlisten = '192.168.122.1:8110'\nurl = 'http://192.168.122.1:8111'";
    herd.configure(&format!(
        "[cluster]\nkubeconfig = {kubeconfig:?}\n{}{guest}",
        stand_in.zone("m", "image = 'warty'")
    ));
    let report = herd.cli("doctor", "").unwrap_err();
    for fault in
        ["create secrets", "deploy/rbac.yaml", "FAIL  zone m image", "FAIL  guest.url", "faults found: 3"]
    {
        assert!(report.contains(fault), "{report}");
    }
}
