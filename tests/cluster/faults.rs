use std::fs;

use crate::{
    herd, remove,
    support::{lab::*, *},
};

#[test]
fn a_full_disk_refuses_writes_by_name_acts_on_nothing_and_recovers() {
    let mut herd = Herd::prepare(&format!("{}{}", cluster(), sim_zone("a", "dir = 'machines'")));
    let data = herd.path("data");
    fs::create_dir(&data).unwrap();
    try_run("mount", &["-t", "tmpfs", "-o", "size=16m", "tmpfs", data.to_str().unwrap()], "").unwrap();
    herd.run();
    herd.create("full", json!({"minSize": 1}));
    herd.settled("full", 1);
    until("its token to go", || traces("full-").len() == 1);
    fs::write(data.join("filler"), vec![0; 16 << 20]).unwrap_err();

    for _ in 0..3 {
        let refusal = herd
            .send("PUT", "/node-groups/full/size", json!({"size": 3}))
            .problem(503, "DatabaseUnavailable");
        assert!(refusal.contains("disk is full"), "{refusal}");
    }
    until("it to say so", || herd.anonymous("GET", "/readyz").reply().status == 503);
    assert_eq!((herd.target("full"), traces("full-").len()), (1, 1));
    fs::remove_file(data.join("filler")).unwrap();
    herd.resize("full", 3);
    herd.settled("full", 3);
    remove(&herd, "full");
    herd.stop();
    try_run("umount", &[data.to_str().unwrap()], "").unwrap();
}

#[test]
fn what_changes_while_its_watches_expire_is_not_missed() {
    let herd = herd("", "[timeouts]\nconfirm = '1s'");
    herd.create("blind", json!({"minSize": 4}));
    let before = names(&herd.settled("blind", 4));
    herd.signal("STOP");
    // The first restart cuts the watch; after the second, its history is gone.
    service("stop apiserver");
    service("start apiserver");
    kubectl(&format!("delete node {}", before[..3].join(" ")));
    service("stop apiserver");
    service("start apiserver");
    herd.signal("CONT");
    // A restored cluster looks the same, so the machines get to register again, though repair is paused.
    until("the restarts", || herd.events("Restarting").len() == 3);
    assert_eq!(names(&herd.settled("blind", 4)), before);
    remove(&herd, "blind");
}

#[test]
fn the_api_server_accepts_the_manifests_as_restricted() {
    least_rights();
    let check = |words: &str| try_run("kubectl", &words.split(' ').collect::<Vec<_>>(), "").unwrap();
    check("label namespace kube-system pod-security.kubernetes.io/warn=restricted");
    check(concat!(
        "apply --dry-run=server --warnings-as-errors -f ",
        env!("CARGO_MANIFEST_DIR"),
        "/deploy/kubernetes.yaml"
    ));
    check("label namespace kube-system pod-security.kubernetes.io/warn-");
}

#[test]
fn nodes_that_recover_while_it_is_frozen_are_kept() {
    let herd = herd("", "[policy]\nmax_unhealthy_percent = 100");
    herd.create("frozen", json!({"minSize": 6, "repair": {"after": "5s"}}));
    let vms = herd.settled("frozen", 6);
    vms.iter().for_each(|vm| herd.edit_machine(vm, json!({"fault": "ready"})));
    until("the nodes to be sick", || herd.list("/vms?phase=NotReady").len() == vms.len());
    herd.signal("STOP");
    let frozen_at = std::time::Instant::now();
    // The good news is at the end of a long queue.
    (0..10).for_each(|round| _ = kubectl(&format!("annotate nodes --all --overwrite round={round}")));
    for vm in &vms {
        herd.edit_machine(vm, json!({"fault": null}));
        let ready = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        kubectl(&format!("patch node {} --subresource=status -p {ready}", name(vm)));
    }
    std::thread::sleep(std::time::Duration::from_secs(7).saturating_sub(frozen_at.elapsed()));
    herd.signal("CONT");
    herd.holds_past_timer(2.0, "no machine is replaced", || herd.machines() == names(&vms));
    assert_eq!(names(&herd.settled("frozen", 6)), names(&vms));
    assert!(herd.has_event("Frozen"));
    remove(&herd, "frozen");
}

#[test]
fn a_hung_delete_of_an_orphan_holds_up_no_listing() {
    let stand_in = multipass::StandIn::new(&["hang delete"]);
    let zone = stand_in.zone("a", "poll_interval = '20ms'");
    let herd = Herd::start(&format!(
        "{}{zone}[timeouts]\norphan_grace = '100ms'\nprovider_call = '1h'",
        least_rights()
    ));
    let orphan = format!("web-{}-bcdfghjk", text(&herd.get("/cluster")["installation"]));
    stand_in.plant(&orphan, "Stopped");
    until("the delete to begin", || stand_in.calls().contains("delete"));
    let listings = stand_in.calls().matches("list").count();
    until("more listings", || stand_in.calls().matches("list").count() > listings + 2);
    stand_in.set(&[]);
    until("the orphan to go", || herd.has_event("OrphanDeleted"));
    herd.holds_past_timer(0.5, "it is reported once", || herd.events("OrphanDeleted").len() == 1);
}
