use crate::support::*;

#[test]
fn metrics_have_sizes_timings_failures_and_all_that_the_alerts_use() {
    let herd = Herd::start(&format!("{SIMULATED}{}{}", sim_zone("a", ""), sim_zone("bad", "fail = 'join'")));
    herd.create("web", json!({"minSize": 2}));
    herd.create("broken", json!({"minSize": 1, "zones": ["bad"]}));
    herd.settled("web", 2);
    herd.failed_vm("broken");
    let lines = [
        r#"nodeherd_group_target{group="web"} 2"#,
        r#"nodeherd_vms{group="web",zone="a",phase="Ready"} 2"#,
        r#"nodeherd_group_failing{group="broken"} 1"#,
        r#"nodeherd_troubled_vms{group="broken",reason="KubeletExited"} 1"#,
        r#"nodeherd_time_to_ready_seconds_count{zone="a",start="cold"} 2"#,
        r#"nodeherd_step_seconds_count{zone="a",step="Launch"} 2"#,
        r#"nodeherd_vm_failures_total{zone="bad",code="KubeletExited"} 1"#,
        r#"nodeherd_provider_call_seconds_count{zone="a",call="Launch"} 2"#,
    ];
    let page = eventually("the metrics", || {
        Some(herd.page("/metrics"))
            .filter(|page| lines.iter().all(|line| page.lines().any(|shown| shown == *line)))
    });
    for used in
        regex::Regex::new(r"nodeherd_\w+").unwrap().find_iter(include_str!("../../deploy/alerts.yaml"))
    {
        assert!(page.contains(&format!("\n{}", used.as_str())), "{used:?}");
    }
}

#[test]
fn every_line_of_a_json_log_is_json() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.run_with(&["serve", "--log-format", "json"]);
    herd.create("web", json!({"minSize": 1}));
    let vm = name(&herd.settled("web", 1)[0]);
    herd.stop();
    let lines: Vec<Value> = herd.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().any(|line| line["vm"] == *vm
        && line["level"] == "INFO"
        && text(&line["message"]).starts_with("Ready")));
}
