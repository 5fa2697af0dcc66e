//! A database that is another one, or is behind.

use crate::{
    herd, nodes_of, remove,
    support::{lab::*, lived_in::*, postgres::Server, resources::*, *},
};

fn on_postgres(server: &Server, tables: &str) -> Herd {
    let mut herd = Herd::prepare(&format!("{}{}{tables}", cluster(), sim_zone("a", "")));
    herd.use_database(&server.new_database());
    herd.run();
    herd
}

fn is_paused(herd: &Herd, group: &str) -> bool {
    herd.request("GET", &format!("/node-groups/{group}")).reply().json["status"]["paused"] == true
}

#[test]
fn an_emptied_database_launches_no_group_again_and_can_take_the_machines_back() {
    least_rights();
    install_definition();
    let server = Server::start();
    let mut herd = on_postgres(&server, FOLLOWING);
    apply(resource("twice", json!({"minSize": 2})));
    in_state("twice", "Ready");
    let (fleet, first) = (herd.machines(), text(&herd.get("/cluster")["installation"]));
    herd.stop();

    herd.use_database(&server.new_database());
    herd.run();
    until("the group to be paused", || {
        assert_eq!(herd.machines(), fleet);
        is_paused(&herd, "twice")
    });
    assert!(
        text(&herd.events("AnotherInstallation")[0]["message"])
            .contains(&format!("Nodes of installation {first}"))
    );
    assert!(herd.cli("get cluster", "").unwrap().contains(&first));
    herd.stop();
    herd.run();
    until("both to be seen", || {
        herd.cli("adopt --all --dry-run", "").is_ok_and(|it| !it.contains("skipped"))
    });
    herd.cli("adopt --all", "").unwrap();
    herd.cli("resume twice", "").unwrap();
    herd.cli("resume-sweep", "").unwrap();
    herd.stop();
    herd.run();
    in_state("twice", "Ready");
    assert_eq!((names(&herd.settled("twice", 2)), is_paused(&herd, "twice")), (fleet.clone(), false));
    assert_eq!(herd.machines(), fleet);
    kubectl("delete nodegroup twice");
}

#[test]
fn a_second_installation_runs_beside_the_first_under_a_name_of_its_own() {
    let first = herd("", "");
    nodes_of(&first, "first", 1, json!({}));
    let second = Herd::start(&format!("{}installation = 'ci'{}", cluster(), sim_zone("a", "")));
    nodes_of(&second, "second", 1, json!({}));
    assert!(!second.has_event("AnotherInstallation"));
    remove(&second, "second");
    remove(&first, "first");
}

#[test]
fn a_replica_that_lagged_is_taken_for_a_restore() {
    let mut server = Server::start();
    let herd = on_postgres(&server, "[timeouts]\norphan_grace = '200ms'");
    let stopped = nodes_of(&herd, "lag", 1, json!({})).remove(0);
    herd.post(&format!("/vms/{stopped}/stop"));
    herd.vm_in_phase(&stopped, "Stopped");
    let (leaked, viewer) = (herd.token("admin"), herd.token("viewer"));
    server.order("replicate");

    herd.request("DELETE", "/tokens/admin").reply().ok();
    herd.post(&format!("/vms/{stopped}/start"));
    herd.resize("lag", 3);
    let fleet = names(&herd.settled("lag", 3));
    server.order("promote");
    // A request that meets the change of leader may have its connection reset.
    until("it to lead on the replica", || herd.log().contains("DatabaseBehind") && herd.leads());
    assert_eq!(herd.target("lag"), 1);

    herd.request_as(&leaked, "GET", "/cluster").reply().problem(401, "Unauthorized");
    herd.request_as(&viewer, "GET", "/cluster").reply().ok();
    assert!(is_paused(&herd, "lag") && herd.has_event("DatabaseBehind"));
    until("the orphans", || herd.cli("get zones", "").unwrap().contains("2 orphans"));
    herd.vm_in_phase(&stopped, "Ready");
    herd.cli("adopt --all", "").unwrap();
    herd.cli("resume lag", "").unwrap();
    assert_eq!((names(&herd.settled("lag", 3)), herd.machines()), (fleet.clone(), fleet));
    remove(&herd, "lag");
}

#[test]
fn a_restore_holds_a_deletion_that_was_called_off_since() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let vm = nodes_of(&herd, "spared", 1, json!({})).remove(0);
    apply(workload("Deployment", "web", "spared"));
    apply(budget("web", 1));
    await_pods("web", 1);
    herd.request("DELETE", "/node-groups/spared").reply().ok();
    herd.waiting(&vm, "web-budget");
    herd.cli("backup deleting.db", "").unwrap();
    herd.cli(&format!("keep {vm}"), "").unwrap();
    until("the uncordon", || !is_cordoned(&vm));
    kubectl("delete pdb web-budget");
    herd.stop();

    herd.cli("restore deleting.db", "").unwrap();
    herd.run();
    herd.waiting(&vm, "may have been called off since");
    until("the cluster to be read", || herd.anonymous("GET", "/readyz").reply().status == 200);
    herd.holds_for_passes("nothing of it is touched", || running_on("web") == [&*vm] && !is_cordoned(&vm));
    assert!(!herd.has_event("DatabaseBehind"), "the restore has been reported already");
    herd.cli("resume spared", "").unwrap();
    herd.vm_in_phase(&vm, "Deleted");
}
