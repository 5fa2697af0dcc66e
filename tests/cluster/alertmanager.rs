use std::{
    fs,
    process::{Command, Stdio},
};

use crate::support::*;

/// The lab's network is private, so fixed ports are free, and its end stops Alertmanager whatever happens here.
#[test]
fn a_real_alertmanager_scales_once_and_back() {
    lab::dir();
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}[webhooks]\ncooldown = '1s'", sim_zone("a", "")));
    let config = fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    fs::write(herd.path("nodeherd.toml"), config.replace("127.0.0.1:0", "127.0.0.1:8080")).unwrap();
    herd.run();
    herd.create("workers", json!({"minSize": 1}));
    fs::write(herd.path("token"), herd.token("scaler")).unwrap();
    let shipped = include_str!("../../deploy/alertmanager.yaml")
        .replace("/etc/prometheus/nodeherd-token", herd.path("token").to_str().unwrap());
    fs::write(herd.path("alertmanager.yaml"), shipped.replace("30s", "1s").replace("5m", "1s")).unwrap();
    let mut alertmanager = Command::new("prometheus-alertmanager")
        .args([
            "--config.file=alertmanager.yaml",
            "--storage.path=alerts",
            "--web.listen-address=127.0.0.1:9093",
            "--cluster.listen-address=",
        ])
        .current_dir(&herd.dir)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let starts_at = jiff::Timestamp::now();
    let post = |ends_at: Value| {
        let alert = json!([{"labels": {"alertname": "QueueDeep", "node_group": "workers"}, "startsAt": starts_at, "endsAt": ends_at,
                            "annotations": {"scale": "+2", "scale_resolved": "-2"}}]);
        client()
            .build()
            .unwrap()
            .post("http://127.0.0.1:9093/api/v2/alerts")
            .json(&alert)
            .send()
            .is_ok_and(|reply| reply.status() == 200)
    };
    until("Alertmanager", || post(json!(starts_at + std::time::Duration::from_hours(1))));
    let repeats = |herd: &Herd| herd.page("/webhooks").matches("has already acted").count();
    until("two repeats", || repeats(&herd) >= 2);
    herd.kill();
    herd.run();
    let before = repeats(&herd);
    until("two repeats after the restart", || repeats(&herd) >= before + 2);
    assert_eq!(herd.target("workers"), 3);

    assert!(post(json!(jiff::Timestamp::now())));
    herd.settled("workers", 1);
    assert_eq!(
        herd.list("/events?actor=token:scaler").iter().filter(|event| event["reason"] == "Resized").count(),
        2
    );
    alertmanager.kill().unwrap();
    alertmanager.wait().unwrap();
}
