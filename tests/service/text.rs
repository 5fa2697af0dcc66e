//! Text from outside stays text in the log and on a terminal.

use crate::support::*;

#[test]
fn an_alerts_name_forges_no_log_line() {
    for format in ["text", "json"] {
        let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
        herd.run_with(&["serve", "--log-format", format]);
        herd.create("web", json!({}));
        let labels = json!({"node_group": "web", "alertname": "a\nforged \u{1b}[2J \u{9b}2J \u{202e}"});
        let alert = json!({"status": "firing", "labels": labels, "annotations": {"scale": "0"}, "startsAt": "2026-01-01T00:00:00Z"});
        herd.anonymous("POST", "/hooks/alertmanager")
            .bearer_auth(TOKEN)
            .json(&json!({"alerts": [alert]}))
            .reply()
            .ok();
        let log = eventually("the line", || Some(herd.log()).filter(|log| log.contains("forged")));
        assert!(log.contains("a\\nforged"), "{log}");
        assert!(format == "text" || log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
        let listings =
            ["table", "json", "yaml"].map(|output| herd.cli(&format!("get events -o {output}"), "").unwrap());
        listings
            .iter()
            .chain([&log])
            .for_each(|shown| assert!(!shown.contains(['\u{1b}', '\u{9b}']), "{shown}"));
    }
}

#[test]
fn neither_a_manifest_nor_a_guest_steers_the_terminal() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "fail = 'join'")));
    herd.create("web", json!({"minSize": 1}));
    let vm = herd.failed_vm("web");
    until("its log to be final", || !herd.machines().contains(&name(&vm)));
    let pod =
        |spec: Value| json!({"kind": "Pod", "metadata": {"name": "a\u{1b}[2J"}, "spec": spec}).to_string();
    herd.sql("UPDATE vm_logs SET log = 'stored ' || char(155) || '2J by an earlier release'");
    for shown in [
        herd.cli("explain -f -", &pod(json!({"containers": [{}], "schedulerName": "\u{1b}[2J"}))).unwrap(),
        herd.cli("explain -f -", &pod(json!({"containers": [{"resources": {"\u{1b}[2J": 1}}]}))).unwrap_err(),
        herd.cli(&format!("logs {}", name(&vm)), "").unwrap(),
    ] {
        assert!(shown.contains("2J") && !shown.contains(['\u{1b}', '\u{9b}']), "{shown}");
    }
}
