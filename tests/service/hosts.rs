//! A zone with several hosts.

use crate::support::*;

const HOSTS: &str = "hosts = ['h1', 'h2', 'h3']";

fn hosts_of(vms: &[Value]) -> Vec<String> {
    let mut hosts: Vec<_> = vms.iter().map(|vm| text(&vm["host"])).collect();
    hosts.sort();
    hosts
}

#[test]
fn one_host_is_cordoned_and_drained_and_the_others_are_left_alone() {
    let mut herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", HOSTS)));
    herd.create("web", json!({"minSize": 3}));
    let before = herd.settled("web", 3);
    assert_eq!(hosts_of(&before), ["h1", "h2", "h3"]);
    assert!(
        before
            .iter()
            .all(|vm| vm["machineId"] == vm["name"] && text(&vm["kubernetesVersion"]).starts_with("1."))
    );
    let (on_first, others): (Vec<_>, Vec<_>) = before.into_iter().partition(|vm| vm["host"] == "h1");

    let foreseen = herd.post("/zones/a/hosts/h1/drain?dryRun=true");
    assert_eq!(names(foreseen["impact"].as_array().unwrap()), names(&on_first));
    herd.post("/zones/a/hosts/h1/cordon");
    herd.kill();
    herd.run();
    herd.resize("web", 5);
    assert_eq!(hosts_of(&herd.settled("web", 5)), ["h1", "h2", "h2", "h3", "h3"]);

    assert_eq!(herd.post("/zones/a/hosts/h1/drain")["hosts"][0]["mode"], "Draining");
    herd.vm_in_phase(&name(&on_first[0]), "Deleted");
    let after = herd.settled("web", 5);
    assert!(
        !hosts_of(&after).contains(&"h1".into())
            && names(&others).iter().all(|vm| names(&after).contains(vm))
    );
    assert_eq!(herd.events("Replacing")[0]["message"], "its host h1 is being drained");
    assert!(
        herd.page("/zones").contains("Uncordon h1")
            && herd.cli("get hosts", "").unwrap().contains("Draining")
    );

    // A machine that someone migrates there goes too.
    herd.edit_machine(&others[0], json!({"host": "h1"}));
    herd.vm_in_phase(&name(&others[0]), "Deleted");
    assert!(herd.has_event("Moved"));
    herd.request("POST", "/zones/a/hosts/h9/drain").reply().problem(404, "HostNotFound");
    herd.request_as(&herd.token("scaler"), "POST", "/zones/a/hosts/h2/drain")
        .reply()
        .problem(403, "Forbidden");
}

#[test]
fn a_drain_with_no_open_host_left_removes_nothing() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "hosts = ['h1', 'h2']")));
    herd.create("web", json!({"minSize": 1, "maxSurge": 0, "maxUnavailable": 1}));
    let vm = name(&herd.settled("web", 1)[0]);
    herd.post("/zones/a/hosts/h2/cordon");
    herd.post("/zones/a/hosts/h1/drain");
    herd.waiting(&vm, "has no open host for its replacement");
    herd.post("/zones/a/hosts/h2/uncordon");
    herd.vm_in_phase(&vm, "Deleted");
    assert_eq!(hosts_of(&herd.settled("web", 1)), ["h2"]);
}

#[test]
fn a_warm_vm_on_a_cordoned_host_is_not_put_to_work() {
    let herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "hosts = ['h1', 'h2']")));
    herd.create("web", json!({"warmPool": 1}));
    assert_eq!(hosts_of(&herd.pooled("web", 0, 1)), ["h1"]);
    herd.post("/zones/a/hosts/h1/cordon");
    herd.resize("web", 1);
    herd.pooled("web", 1, 1);
    assert_eq!(hosts_of(&herd.list("/vms?phase=Ready")), ["h2"]);
}
