use crate::support::*;

#[test]
fn a_trial_launch_reports_each_step_beside_a_running_service() {
    let addresses = "addresses = { range = '10.0.0.2-10.0.0.3', prefix = 24, gateway = '10.0.0.1' }";
    let herd =
        Herd::start(&format!("{SIMULATED}{}{}", sim_zone("a", addresses), sim_zone("bad", "fail = 'join'")));
    let report = herd.cli("doctor --launch a", "").unwrap();
    assert!(
        ["Launch", "NodeReady", "Stop", "Start", "Delete"]
            .iter()
            .all(|step| report.contains(&format!("ok    {step}"))),
        "{report}"
    );
    let report = herd.cli("doctor --launch bad", "").unwrap_err();
    assert!(report.contains("step KubeletStart: KubeletExited") && report.contains("What to do"), "{report}");
    for zone in ["a", "bad"] {
        assert_eq!(
            std::fs::read_dir(herd.path(&format!("data/doctor/sim/{zone}"))).unwrap().count(),
            1,
            "only its identity"
        );
    }

    herd.create("web", json!({"minSize": 2}));
    herd.settled("web", 2);
    assert!(herd.cli("doctor --launch a", "").unwrap_err().contains("a VM has it"));
}

#[test]
fn on_a_bare_host_init_writes_a_configuration_that_serves() {
    let mut herd = Herd::prepare("");
    let home = herd.dir.path().display().to_string();
    herd.environment.extend(["HOME", "PATH", "KUBECONFIG"].map(|name| (name.into(), home.clone())));
    assert!(herd.cli("init", "").unwrap_err().contains("--force"));
    herd.cli("init --force", "").unwrap();
    let config = std::fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    std::fs::write(herd.path("nodeherd.toml"), config.replace(":8080", ":0")).unwrap();
    herd.cli("doctor", "").unwrap();
    herd.run();
    herd.cli("apply -f - --wait", "{name: web, machineType: small, zones: [sim], minSize: 1, maxSize: 1}")
        .unwrap();
}

#[test]
fn what_serve_refuses_doctor_refuses() {
    let mut herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1}));
    herd.settled("web", 1);
    assert!(herd.cli("doctor", "").unwrap().contains("ok    stored groups"));
    herd.stop();
    let good = std::fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (right, wrong, cause) in [
        ("small =", "tiny =".into(), "machine_types.small is missing"),
        ("zones.a]", "zones.c]".into(), "zones.a is missing"),
        ("zones.a]", "zones.a]\ndir = 'elsewhere'".into(), "IdentityChanged"),
        ("127.0.0.1:0", taken.local_addr().unwrap().to_string(), "cannot listen"),
        (
            "[cluster]",
            "[guest]\nlisten = '127.0.0.1:0'\ntls = { cert_file = 'none', key_file = 'none' }\n[cluster]"
                .into(),
            "cert_file",
        ),
    ] {
        std::fs::write(herd.path("nodeherd.toml"), good.replace(right, &wrong)).unwrap();
        for said in [herd.refused_start(), herd.cli("doctor", "").unwrap_err()] {
            assert!(said.contains(cause), "{said}");
        }
    }
}
