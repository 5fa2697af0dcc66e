//! The command line's verbs for upkeep.

use crate::support::*;

#[test]
fn each_verb_does_its_work() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "hosts = ['one', 'two']")));
    herd.create("web", json!({"minSize": 2}));
    let (vm, run) = (names(&herd.settled("web", 2)).remove(0), |words: &str| herd.cli(words, "").unwrap());
    assert!(run(&format!("stop {vm} --dry-run")).contains("(dry run)") && herd.vm(&vm)["phase"] == "Ready");
    for (verb, phase) in [("stop vm", "Stopped"), ("start", "Ready"), ("replace", "Deleted")] {
        run(&format!("{verb} {vm} --wait"));
        assert_eq!(herd.vm(&vm)["phase"], phase);
    }
    for (words, is_paused) in [("pause web", true), ("resume group web", false)] {
        run(words);
        assert_eq!(herd.get("/node-groups/web")["status"]["paused"], is_paused);
    }
    assert_eq!(run("roll web"), "group web: no VM is out of date\n");
    let before = names(&herd.settled("web", 2));
    run("roll web --all --wait");
    assert!(names(&herd.vms("web")).iter().all(|vm| !before.contains(vm)));
    for (words, mode) in [("cordon zone a", "Cordoned"), ("uncordon a", "Open")] {
        run(words);
        assert_eq!(herd.list("/zones")[0]["mode"], mode);
    }
    let host = text(&herd.vms("web")[0]["host"]);
    run(&format!("drain a/{host} --wait"));
    let vms = herd.settled("web", 2);
    assert!(vms.iter().all(|vm| vm["host"] != host));
    let refusal = herd.cli(&format!("forget nothing {}", name(&vms[0])), "").unwrap_err();
    assert!(refusal.contains("(VmNotFound)") && refusal.contains("zone a answers"), "{refusal}");
    assert!(herd.cli("drain host one", "").unwrap_err().contains("ZONE/HOST"));
    assert!(herd.cli("refresh nothing", "").unwrap_err().contains("ImageNotFound"));
    assert_eq!(run("resume-sweep"), "the sweep is on\n");
}
