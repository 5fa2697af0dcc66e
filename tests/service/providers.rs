//! The simulator, and the Multipass provider against its stand-in.

use std::{fs, time::Duration};

use nodeherd::internals::{
    model::{FailureCode::*, *},
    provider::sim::*,
    provider::{Launch, Provider, multipass::*},
};

use crate::support::{
    conformance::{self, INSTALLATION, launch},
    multipass::StandIn,
    *,
};

fn settings(stand_in: &StandIn) -> MultipassSettings {
    MultipassSettings {
        program: stand_in.program(),
        network: None,
        mount_roots: vec![stand_in.dir.path().into()],
        is_serial: true,
        poll_interval: Duration::from_millis(20),
        boot_limit: Duration::from_secs(60),
    }
}

fn multipass(conditions: &[&str]) -> (StandIn, Multipass) {
    let stand_in = StandIn::new(conditions);
    let provider = Multipass::new(INSTALLATION.into(), settings(&stand_in));
    (stand_in, provider)
}

fn with_mount(host_path: &std::path::Path) -> Launch {
    Launch {
        mounts: vec![Mount { host_path: host_path.display().to_string(), guest_path: "/data".into() }],
        ..launch("24.04")
    }
}

#[tokio::test]
async fn the_simulator_conforms() {
    let dir = tempfile::tempdir().unwrap();
    let settings = SimSettings {
        dir: dir.path().into(),
        boot_time: Duration::ZERO,
        resume_time: Duration::ZERO,
        fail: None,
    };
    let sim = Sim::open("a".into(), INSTALLATION.into(), settings).unwrap();
    let file = |name: &str| dir.path().join(format!("{name}.json"));
    conformance::check(
        &sim,
        "any",
        |name| fs::write(file(name), "{}").unwrap(),
        |name| fs::read_to_string(file(name)).ok(),
    )
    .await;
}

#[tokio::test]
async fn multipass_conforms() {
    let (stand_in, provider) = multipass(&["guest-hangs"]);
    let trace = |name: &str| stand_in.instance(name).map(|instance| instance.to_string());
    conformance::check(&provider, "24.04", |name| stand_in.plant(name, "Running"), trace).await;
    conformance::check_adoption(&provider, &Multipass::new("hgfdcb".into(), settings(&stand_in)), "24.04")
        .await;
    assert!(!stand_in.calls().contains("CRASH"));
}

#[tokio::test]
async fn multipass_parks_by_stopping_where_it_cannot_suspend() {
    for (condition, state) in [("", "Suspended"), ("no-suspend", "Stopped")] {
        let ((stand_in, provider), launch) = (multipass(&[condition]), launch("24.04"));
        provider.launch(&launch).await.unwrap();
        provider.park(&launch.name).await.unwrap();
        assert_eq!(stand_in.instance(launch.name.as_str()).unwrap()["settled_state"], state);
    }
}

#[tokio::test]
async fn each_multipass_failure_has_its_own_code() {
    for (condition, code) in [
        ("daemon-down", DaemonDown),
        ("not-authenticated", NotAuthenticated),
        ("cloud-init-refused", CloudInitRefused),
        ("disk-full", HostFull),
        ("no-kvm", NoVirtualisation),
        ("mounts-disabled", MountFailed),
        ("info-empty", InfoMissing),
        ("ssh-timeout", UnknownState),
    ] {
        let (stand_in, provider) = multipass(&[condition]);
        let launch = with_mount(stand_in.dir.path());
        assert_eq!(provider.launch(&launch).await.unwrap_err().code, code);
        stand_in.set(&[]);
        provider.delete(&launch.name).await.unwrap();
        assert_eq!(stand_in.instance(launch.name.as_str()), None);
    }
    let (stand_in, provider) = multipass(&[]);
    let (taken, mut small) = (launch("24.04"), launch("24.04"));
    stand_in.plant(taken.name.as_str(), "Deleted");
    small.machine.disk = Bytes::from_mib(1024);
    for (launch, code) in [(launch("warty"), ImageNotFound), (taken, NameTaken), (small, DiskTooSmall)] {
        assert_eq!(provider.launch(&launch).await.unwrap_err().code, code);
    }
    let bridged = Multipass::new(
        INSTALLATION.into(),
        MultipassSettings { network: Some("none".into()), ..settings(&stand_in) },
    );
    assert_eq!(bridged.launch(&launch("24.04")).await.unwrap_err().code, NetworkNotReady);
}

#[tokio::test]
async fn a_launch_that_fails_but_leaves_a_running_instance_goes_on() {
    for (condition, address) in
        [("client-timeout", "10.84.7.21".parse().ok()), ("ssh-fails", None), ("no-address", None)]
    {
        let (stand_in, provider) = multipass(&[condition]);
        let launch = with_mount(stand_in.dir.path());
        for _ in 0..2 {
            provider.launch(&launch).await.unwrap();
        }
        let machine = provider.list().await.unwrap().machines[&launch.name].clone();
        assert_eq!((machine.power, machine.address), (Power::Running, address));
        assert!(stand_in.instance(launch.name.as_str()).unwrap()["mounts"]["/data"].is_string());
    }
}

#[tokio::test]
async fn an_instance_whose_client_was_killed_is_waited_for_and_never_purged_while_starting() {
    let (stand_in, provider) = multipass(&["slow"]);
    let (first, second) = (launch("24.04"), launch("24.04"));
    let is_recorded = async {
        while stand_in.instance(first.name.as_str()).is_none() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! { _ = provider.launch(&first) => {}, () = is_recorded => {} }
    while provider.list().await.unwrap().machines.is_empty() {}
    stand_in.set(&[]);
    provider.delete(&first.name).await.ok();
    provider.launch(&second).await.unwrap();
    assert!(!stand_in.calls().contains("CRASH"), "{}", stand_in.calls());
}

#[tokio::test]
async fn a_link_cannot_lead_a_mount_out_of_its_root() {
    let (stand_in, provider) = multipass(&[]);
    let (outside, link) = (tempfile::tempdir().unwrap(), stand_in.dir.path().join("link"));
    std::os::unix::fs::symlink(outside.path(), &link).unwrap();
    assert_eq!(provider.launch(&with_mount(&link)).await.unwrap_err().code, MountFailed);
    assert!(!stand_in.calls().contains("launch"));
}

#[tokio::test]
async fn strings_stay_strings_when_multipass_rewrites_the_user_data() {
    let (stand_in, provider) = multipass(&[]);
    let written = "#cloud-config\nruncmd: [[echo, 'no', '1.30', '0755', 'true', '', 'a: b']]\n'on': 1\n";
    let config = CloudConfig::parse(written).unwrap();
    let arrived = async |user_data: String| {
        let launch = Launch { user_data, ..launch("24.04") };
        provider.launch(&launch).await.unwrap();
        CloudConfig::parse(&text(&stand_in.instance(launch.name.as_str()).unwrap()["user_data"]))
            .unwrap()
            .as_json()
    };
    assert_ne!(arrived(written.into()).await, config.as_json(), "the stand-in should lose quotes");
    assert_eq!(arrived(config.to_user_data()).await, config.as_json());
}
