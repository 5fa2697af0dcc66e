use crate::support::*;

const TWO: &str = "name: web\nmachineType: small\nzones: [a]\nminSize: 2\nmaxSize: 5\n---\nname: db\nmachineType: large\nzones: [b]\nmaxSize: 1\n";

#[test]
fn apply_says_what_it_does_and_prunes() {
    let herd = Herd::simulated("");
    assert_eq!(
        herd.cli("apply -f - --dry-run", TWO).unwrap(),
        "group web: created (dry run)\ngroup db: created (dry run)\n"
    );
    assert!(herd.list("/node-groups").is_empty());
    assert!(herd.cli("apply -f - --wait", TWO).unwrap().contains("group web: 2 of 2 nodes are Ready"));
    let old = names(&herd.list("/vms?phase=Ready"));

    let only_web = "{name: web, machineType: large, zones: [a], minSize: 2, maxSize: 5}";
    let said = herd.cli("apply -f - --prune --wait", only_web).unwrap();
    for line in ["group web: changed machineType", &format!("replaces {}", old[1]), "group db: deleted"] {
        assert!(said.contains(line), "{said}");
    }
    assert!(herd.vms("web").iter().all(|vm| vm["machineType"] == "large" && vm["phase"] == "Ready"));
    assert!(herd.cli("apply -f - --prune", "# nothing\n").unwrap_err().contains("holds no group"));
}

#[test]
fn a_fault_in_one_group_applies_none_and_gives_line_key_and_suggestion() {
    let herd = Herd::simulated("");
    let said = herd
        .cli("apply -f -", &TWO.replace("large", "lrage").replace("maxSize: 1", "max_size: 1"))
        .unwrap_err();
    for fault in [
        "line 8: machineType: there is no machine type `lrage` among large, small; did you mean `large`?",
        "line 10: max_size: unknown field; did you mean `maxSize`?",
    ] {
        assert!(said.contains(fault), "{said}");
    }
    assert!(herd.list("/node-groups").is_empty());
}

#[test]
fn what_get_prints_applies_back_unchanged() {
    let herd = Herd::simulated("");
    let labels = json!({"a": "no", "b": "1.30", "c": "", "007": "null", "y": "0x1F"});
    herd.create("web", json!({"labels": labels, "kubernetesVersion": "1.30", "maxSurge": "25%", "cloudInit": "  # é\r\nruncmd: [a] \n\n"}));
    herd.create("db", json!({"taints": [{"key": "k", "effect": "NoExecute"}], "repair": {"keepFailed": "90s"}, "cloudInit": "#!/bin/sh\n\techo a\n"}));
    for get in ["get groups -o yaml", "get groups -o json"] {
        assert_eq!(
            herd.cli("apply -f -", &herd.cli(get, "").unwrap()).unwrap(),
            "group db: unchanged\ngroup web: unchanged\n"
        );
    }
}

#[test]
fn waiting_and_following_fail_with_the_cause() {
    let herd = Herd::start(&format!(
        "{SIMULATED}{}{}",
        sim_zone("a", "fail = 'join'\nboot_time = '1s'"),
        sim_zone("full", "max_memory = '1Mi'")
    ));
    herd.create("web", json!({}));
    let said = herd.cli("scale web 1 --wait", "").unwrap_err();
    assert!(said.contains("KubeletExited at step KubeletStart") && said.contains("What to do"), "{said}");
    let vm = name(&herd.failed_vm("web"));
    let followed = herd.cli(&format!("logs -f {vm}"), "").unwrap_err();
    assert!(
        followed.starts_with("This machine is simulated") && followed.contains("nodeherd: KubeletExited"),
        "{followed}"
    );
    assert!(herd.cli(&format!("describe {vm}"), "").unwrap().contains("set to fail every join"));

    herd.create("big", json!({"zones": ["full"]}));
    assert!(herd.cli("scale big 1 --wait --timeout 1s", "").unwrap_err().contains("zone full has no room"));
}

#[test]
fn groups_are_listed_scaled_and_deleted() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    herd.cli("scale web +3 --wait", "").unwrap();
    assert!(herd.cli("scale web -1 --wait", "").unwrap().contains("removes web-"));
    assert!(herd.cli("scale web 11", "").unwrap_err().contains("SizeTooLarge"));
    assert_eq!(
        herd.cli("get groups", "").unwrap(),
        "NAME   READY   LIMITS   TYPE    ZONES   STATE\nweb    2/2     0-10     small   a       OK\n"
    );
    let vm = name(&herd.vms("web")[0]);
    for (command, expected) in [
        ("get vms -g web", &*vm),
        ("describe group web", &vm),
        ("get zones", "sim"),
        ("get events", "Resized"),
        ("get cluster", "1.34"),
        ("get machine-types", "4Gi"),
        ("completions bash", "--prune"),
    ] {
        assert!(herd.cli(command, "").unwrap().contains(expected), "{command}");
    }
    herd.cli(&format!("delete vm {vm} --wait"), "").unwrap();
    assert_eq!(herd.machines().len(), 1);
    herd.cli("delete web --wait", "").unwrap();
    assert!(herd.machines().is_empty() && herd.cli("delete web", "").unwrap_err().contains("no group or VM"));
}

#[test]
fn a_token_is_made_used_and_deleted() {
    let herd = Herd::simulated("");
    let secret = herd.cli("token create ci --role viewer", "").unwrap();
    herd.request_as(secret.trim(), "GET", "/zones").reply().ok();
    assert!(herd.cli("token list", "").unwrap().contains("ci     viewer"));
    assert!(herd.cli("token link", "").unwrap().starts_with(&format!("{}/sign-in?code=", herd.url)));
    herd.cli("token delete ci", "").unwrap();
    herd.request_as(secret.trim(), "GET", "/zones").reply().problem(401, "Unauthorized");
}

#[test]
fn a_renamed_group_has_its_nodes_before_the_old_ones_go() {
    let zones = [sim_zone("a", ""), sim_zone("slow", "boot_time = '1s'"), sim_zone("bad", "fail = 'join'")];
    let herd = Herd::start(&format!("{SIMULATED}{}", zones.concat()));
    herd.create("old", json!({"minSize": 2}));
    herd.settled("old", 2);
    let rename = |name, zone| {
        herd.cli(
            "apply --prune --allow-fewer-nodes --wait -f -",
            &group(name, json!({"minSize": 2, "zones": [zone]})).to_string(),
        )
    };
    assert!(rename("broken", "bad").unwrap_err().contains("nothing was pruned"));
    assert_eq!(herd.target("old"), 2);
    rename("new", "slow").unwrap();
    let deleted_at = time(&herd.events("GroupDeleting").pop().unwrap()["time"]);
    assert!(herd.settled("new", 2).iter().all(|vm| time(&vm["phaseSince"]) <= deleted_at));
    assert_eq!(names(&herd.list("/node-groups")), ["new"]);

    herd.resize("new", 3);
    assert!(rename("newer", "slow").unwrap().contains("group newer: target 3, taken over from new"));
    let deleted_at = time(&herd.events("GroupDeleting")[0]["time"]);
    assert!(herd.settled("newer", 3).iter().all(|vm| time(&vm["phaseSince"]) <= deleted_at));
}

#[test]
fn waiting_names_a_vm_that_resumes_at_once() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "resume_time = '0s'")));
    herd.create("web", json!({"warmPool": 1}));
    let spare = name(&herd.pooled("web", 0, 1)[0]);
    let said = herd.command(&["scale", "web", "1", "--wait"]).output().unwrap();
    assert!(String::from_utf8_lossy(&said.stderr).contains(&format!("{spare}: Ready")), "{said:?}");
}
