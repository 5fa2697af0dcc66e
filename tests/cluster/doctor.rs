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

#[test]
fn a_talos_config_of_another_cluster_is_a_fault() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let herd = Herd::prepare(&format!(
        "{}join = 'talos'\ntalos_config = 'worker.yaml'\n{}",
        least_rights(),
        sim_zone("a", "")
    ));
    for (file, is_fault) in [("ca.crt", false), ("front-proxy-ca.crt", true)] {
        let ca = STANDARD.encode(std::fs::read(dir().join("kubernetes/pki").join(file)).unwrap());
        let worker = json!({"machine": {"type": "worker"}, "cluster": {"ca": {"crt": ca}}});
        std::fs::write(herd.path("worker.yaml"), worker.to_string()).unwrap();
        let (Ok(report) | Err(report)) = herd.cli("doctor", "");
        assert!(report.contains("ok    cluster rights"), "{report}");
        assert_eq!(report.contains("another cluster's CA"), is_fault, "{report}");
    }
}
