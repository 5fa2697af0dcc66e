//! Data that no volume's affinity points to, and the paths by which a node with data could be deleted.

use crate::{
    foreseen, herd, kept, nodes_of, remove, roll_spares, scaled,
    support::{lab::*, lived_in::*, *},
};

const PROTECTED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
const QUICK_REPAIR: &str = "[timeouts]\nconfirm = '100ms'\nboot = '2s'\nbackoff = '100ms'";

/// A volume that was made by hand, and the claim `ledger` that is bound to it.
pub fn bind(mut volume: Value, source: Value) {
    json_patch::merge(&mut volume, &json!({"metadata": {"name": "ledger"}, "spec": source}));
    volume["spec"]["storageClassName"] = "".into();
    apply(volume);
    let mut spec = claim_spec();
    json_patch::merge(&mut spec, &json!({"storageClassName": "", "volumeName": "ledger"}));
    apply(
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "ledger"}, "spec": spec}),
    );
    kubectl("wait --for jsonpath={.status.phase}=Bound pvc/ledger");
}

fn on_disk() -> Value {
    json!({"local": {"path": "/srv/ledger"}})
}

fn on_network() -> Value {
    json!({"csi": {"driver": "lab.local", "volumeHandle": "ledger"}})
}

pub fn claimed() -> Value {
    json!({"persistentVolumeClaim": {"claimName": "ledger"}})
}

pub fn host_path() -> Value {
    json!({"hostPath": {"path": "/var/lib/store"}})
}

pub fn mounting(kind: &str, app: &str, group: &str, mut volume: Value) -> Value {
    volume["name"] = "data".into();
    let mut workload = sized(kind, app, group, "100m", json!({"spec": {"volumes": [volume]}}));
    workload["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data"}]);
    workload
}

/// Gives the node of its pod.
pub fn run_ledger(group: &str, volume: Value) -> String {
    apply(mounting("Deployment", "ledger", group, volume));
    await_pods("ledger", 1).remove(0)
}

fn stop_ledger() {
    kubectl("scale deployment ledger --replicas 0");
    until("its pod to go", || pod_names("ledger").is_empty());
}

#[test]
fn a_local_volume_keeps_the_node_that_mounted_it_though_another_has_its_label() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    nodes_of(&herd, "ssd", 2, json!({"labels": {"disk": "ssd"}}));
    bind(volume("", "disk", "ssd"), on_disk());
    let home = run_ledger("ssd", claimed());
    roll_spares(&herd, "ssd", &[&home], "is on this node's disk");

    stop_ledger();
    herd.send("POST", "/node-groups/ssd/roll", json!({})).ok();
    herd.stop();
    herd.run();
    herd.patch("ssd", scaled("1s", json!({})));
    assert_eq!(names(&herd.settled("ssd", 1)), [&*home]);
    until("it to be listed", || names(&kept(&herd, "LocalVolume")) == [&*home]);
    kubectl("delete pvc/ledger pv/ledger");
    herd.vm_in_phase(&home, "Deleted");
}

#[test]
fn a_host_path_volume_without_an_affinity_keeps_its_node_when_it_expires() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "loose", 2, json!({}));
    bind(volume("", "", ""), json!({"hostPath": {"path": "/mnt/ledger"}, "nodeAffinity": null}));
    until("both to be held, as nothing says where it is", || {
        foreseen(&herd, "DELETE", "/node-groups/loose", json!({})).iter().all(|vm| vm["stays"] == true)
    });
    let home = run_ledger("loose", claimed());
    herd.patch("loose", json!({"maxAge": "10s"}));
    herd.waiting(&home, "claim default/ledger");
    herd.vm_in_phase(nodes.iter().find(|vm| **vm != home).unwrap(), "Deleted");
    assert_eq!(running_on("ledger"), [home]);
    remove(&herd, "loose");
}

#[test]
fn a_pods_host_path_keeps_its_node_while_its_workload_exists() {
    let (_cluster, herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    nodes_of(&herd, "path", 2, json!({}));
    let home = run_ledger("path", host_path());
    let said = herd.cli("scale path 0 --force --dry-run", "").unwrap();
    assert!(
        said.contains("DESTROYS the data of hostPath /var/lib/store of Deployment default/ledger"),
        "{said}"
    );
    stop_ledger();
    kubectl("delete replicasets --all --wait=false");
    roll_spares(
        &herd,
        "path",
        &[&home],
        "hostPath /var/lib/store may have the data of Deployment default/ledger",
    );
    let mut again = mounting("Deployment", "ledger", "path", host_path());
    again["spec"]["replicas"] = 0.into();
    kubectl("delete deployment ledger");
    herd.holds_past_timer(4.0, "it waits for the workload to come back", || {
        herd.vm(&home)["phase"] == "Ready"
    });
    apply(again);
    herd.holds_past_timer(9.0, "the new workload holds it", || herd.vm(&home)["phase"] == "Ready");
    kubectl("delete deployment ledger");
    herd.vm_in_phase(&home, "Deleted");
    remove(&herd, "path");
}

#[test]
fn a_host_path_stays_while_nodeherd_may_not_read_its_owner() {
    let (_cluster, herd) = (LivedIn::start(), herd("", crate::SHORT_GRACE));
    let home = nodes_of(&herd, "custom", 1, json!({})).remove(0);
    let pod = mounting("Pod", "cache", "custom", host_path())["spec"]["template"].take();
    owned_pod("Runner", "cache", "cache", "custom", pod);
    await_pods("cache", 1);
    kubectl("delete runner/cache pod/cache --ignore-not-found");
    herd.resize("custom", 0);
    herd.waiting(&home, "whether that still exists cannot be read");
    kubectl("create clusterrole runners --verb get --resource runners.lab.local");
    kubectl("create clusterrolebinding runners --clusterrole runners --serviceaccount kube-system:nodeherd");
    herd.vm_in_phase(&home, "Deleted");
    kubectl("delete clusterrole/runners clusterrolebinding/runners");
}

#[test]
fn a_retained_volume_keeps_its_node_once_its_claim_ref_is_cleared() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "cleared", 2, json!({}));
    bind(volume("", "kubernetes.io/hostname", &nodes[0]), on_disk());
    kubectl("delete pvc ledger");
    kubectl(&format!("patch pv ledger -p {}", json!({"spec": {"claimRef": null}})));
    kubectl("wait --for jsonpath={.status.phase}=Available pv/ledger");
    roll_spares(&herd, "cleared", &[&nodes[0]], "volume ledger is on this node's disk");
    remove(&herd, "cleared");
}

#[test]
fn a_volume_that_is_made_anew_keeps_its_node() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let home = nodes_of(&herd, "anew", 1, json!({})).remove(0);
    let on = |node: &str| {
        let mut volume = volume("", "kubernetes.io/hostname", node);
        volume["spec"]["persistentVolumeReclaimPolicy"] = "Delete".into();
        volume
    };
    bind(on(&home), on_disk());
    herd.resize("anew", 0);
    herd.waiting(&home, "claim default/ledger");
    kubectl("delete pvc/ledger pv/ledger");
    herd.waiting(&home, "volume ledger may have left its data here");
    herd.stop();
    herd.run();
    herd.holds_past_timer(3.0, "it waits for the volume to come back", || herd.vm(&home)["phase"] == "Ready");
    bind(on(&home), on_disk());
    herd.waiting(&home, "claim default/ledger");
    kubectl("delete pvc/ledger pv/ledger");
    bind(on("mistyped"), on_disk());
    herd.waiting(&home, "an affinity that no node matches");
    remove(&herd, "anew");
}

pub fn await_copy(node: &str, volume: &str) {
    until("the copy that outlasts a restore", || {
        let copy = objects("configmaps -n kube-system --field-selector metadata.name=nodeherd-data");
        let mut entries = copy.iter().filter_map(|map| map["data"].as_object()).flatten();
        entries.any(|(key, signs)| key.ends_with(node) && text(signs).contains(volume))
    });
}

#[test]
fn the_cluster_gets_a_copy_of_a_match_whose_label_has_gone() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let home = nodes_of(&herd, "copied", 1, json!({})).remove(0);
    kubectl(&format!("label node {home} disk=spare"));
    let mut spare = volume("spare", "disk", "spare");
    json_patch::merge(&mut spare, &json!({"spec": on_disk()}));
    apply(spare);
    herd.resize("copied", 0);
    herd.waiting(&home, "volume spare");
    kubectl(&format!("label node {home} disk-"));
    await_copy(&home, "spare");
    remove(&herd, "copied");
}

#[test]
fn a_cron_jobs_template_marks_the_path_of_its_finished_pods_as_scratch() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let home = nodes_of(&herd, "nightly", 1, json!({})).remove(0);
    let mut pod = mounting("Job", "nightly", "nightly", host_path())["spec"]["template"].take();
    pod["spec"]["restartPolicy"] = "Never".into();
    let mut cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "nightly"},
        "spec": {"schedule": "0 0 * * *", "suspend": true, "jobTemplate": {"spec": {"template": pod}}}});
    apply(cron_job.clone());
    // The controller names its Jobs after the minute for which it starts them.
    kubectl(&format!(
        "create job nightly-{} --from cronjob/nightly",
        jiff::Timestamp::now().as_second() / 60
    ));
    await_pods("nightly", 1);
    let pod = kubectl("get pods -l app=nightly -o name");
    kubectl(&format!("patch {pod} --subresource status -p {}", json!({"status": {"phase": "Succeeded"}})));
    herd.resize("nightly", 0);
    herd.waiting(&home, "may have the data of CronJob default/nightly");

    cron_job["spec"]["jobTemplate"]["spec"]["template"]["metadata"]["annotations"] =
        json!({"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "data"});
    apply(cron_job);
    herd.vm_in_phase(&home, "Deleted");
}

#[test]
fn data_disks_keep_their_vm_unless_they_are_discarded() {
    let herd =
        herd("", "[machine_types.storing]\ncpus = 1\nmemory = '1Gi'\ndisk = '4Gi'\ndata_disks = ['9Gi']");
    let vm = nodes_of(&herd, "disks", 1, json!({"machineType": "storing"})).remove(0);
    roll_spares(&herd, "disks", &[&vm], "it has data_disks");
    herd.patch("disks", json!({"drain": {"localVolumes": "discard"}}));
    herd.vm_in_phase(&vm, "Deleted");
    remove(&herd, "disks");
}

#[test]
fn two_nodes_that_leave_together_do_not_count_on_each_other() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let nodes = nodes_of(&herd, "pair", 2, json!({}));
    let mut shared = volume("", "kubernetes.io/hostname", "");
    shared["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0]["values"] =
        json!(nodes);
    bind(shared, on_network());
    let staying = |method, path, body| -> Vec<_> {
        foreseen(&herd, method, path, body).iter().filter(|vm| vm["stays"] == true).map(name).collect()
    };

    until("the dry run to keep both", || staying("DELETE", "/node-groups/pair", json!({})) == nodes);
    herd.request("DELETE", "/node-groups/pair").reply().ok();
    for vm in &nodes {
        herd.waiting(vm, "out of the reach of every node that stays");
    }
    assert!(nodes.iter().all(|vm| !is_cordoned(vm)));
    herd.cli(&format!("keep {}", nodes[0]), "").unwrap();
    herd.vm_in_phase(&nodes[1], "Deleted");
    assert_eq!(staying("PUT", "/node-groups/pair/size", json!({"size": 0})), [&*nodes[0]]);
    remove(&herd, "pair");
}

#[test]
fn a_volume_of_one_host_gets_its_next_node_there_and_holds_that_hosts_drain() {
    let zone = |label: &str| sim_zone("a", &format!("hosts = ['h1', 'h2']\nzone_label = '{label}'"));
    let (_cluster, herd) = (LivedIn::start(), Herd::start(&(cluster() + &zone("host"))));
    let first = nodes_of(&herd, "csi", 1, json!({})).remove(0);
    let host = text(&herd.vm(&first)["host"]);
    bind(volume("", "topology.kubernetes.io/zone", &host), on_network());
    run_ledger("csi", claimed());

    let drain = format!("/zones/a/hosts/{host}/drain");
    let impact = foreseen(&herd, "POST", &drain, json!({})).remove(0);
    assert_eq!((&impact["stays"], &impact["holds"][0]["claim"]), (&json!(true), &json!("default/ledger")));
    herd.post(&drain);
    herd.waiting(&first, "is tied to this host");
    assert_eq!((herd.machines(), running_on("ledger")), (vec![first.clone()], vec![first.clone()]));
    herd.post(&format!("/zones/a/hosts/{host}/uncordon"));

    roll_spares(&herd, "csi", &[], "");
    let second = herd.settled("csi", 1).remove(0);
    assert_eq!(second["host"], host);
    until("the pod to run there", || running_on("ledger") == [name(&second)]);

    herd.configure(&(cluster() + &zone("zone")));
    let refusal = herd.request("POST", "/config/reload").reply().problem(422, "Invalid");
    assert!(refusal.contains("zone_label cannot change while volume ledger is tied"), "{refusal}");
    remove(&herd, "csi");
}

#[test]
fn a_roll_without_a_surge_goes_on_beside_a_volume_of_its_zone() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    nodes_of(&herd, "zonal", 2, json!({"maxSurge": 0, "maxUnavailable": 1}));
    bind(volume("", "topology.kubernetes.io/zone", "a"), on_network());
    run_ledger("zonal", claimed());
    let old = herd.machines();
    herd.send("POST", "/node-groups/zonal/roll", json!({"all": true})).ok();
    old.iter().for_each(|vm| _ = herd.vm_in_phase(vm, "Deleted"));
    herd.settled("zonal", 2);
    remove(&herd, "zonal");
}

#[test]
fn the_host_paths_of_agents_and_drivers_keep_no_node() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    nodes_of(&herd, "agents", 2, json!({}));
    let (mut workloads, mut pods) = (Vec::new(), 0);
    for line in include_str!("host-paths.txt").lines().filter(|line| !line.starts_with('#')) {
        let words: Vec<_> = line.split(' ').collect();
        let kind = if ["DaemonSet", "Deployment"].contains(&words[0]) { words[0] } else { "ReplicaSet" };
        let mut workload = workload(kind, &words[1].replace('.', "-"), "agents");
        let (mut volumes, mut mounts) = (Vec::new(), Vec::new());
        for (index, path) in words[3..].iter().enumerate() {
            let name = format!("v{index}");
            volumes.push(json!({"name": name, "hostPath": {"path": path.trim_end_matches(":ro")}}));
            mounts.push(
                json!({"name": name, "mountPath": format!("/{name}"), "readOnly": path.ends_with(":ro")}),
            );
        }
        let spec = &mut workload["spec"]["template"]["spec"];
        spec["volumes"] = volumes.into();
        spec["containers"][0]["volumeMounts"] = mounts.into();
        workloads.push(workload);
        pods += if kind == "DaemonSet" { 2 } else { 1 };
    }
    apply(json!({"apiVersion": "v1", "kind": "List", "items": workloads}));
    until("all to run", || {
        kubectl("get pods --field-selector status.phase=Running -o name").lines().count() == pods
    });
    herd.patch("agents", scaled("1s", json!({})));
    let last = name(&herd.settled("agents", 1)[0]);
    herd.request("DELETE", "/node-groups/agents").reply().ok();
    herd.vm_in_phase(&last, "Deleted");
}

#[test]
fn a_protected_machine_whose_node_is_deleted_is_restarted_and_stays_protected() {
    let herd = herd("", QUICK_REPAIR);
    let vm = nodes_of(&herd, "guarded", 1, json!({})).remove(0);
    kubectl(&format!("annotate node {vm} {PROTECTED}=true"));
    kubectl(&format!("delete node {vm}"));
    until("the annotation to be back", || {
        assert!(herd.machines().contains(&vm));
        try_run("kubectl", &["get", "node", &vm, "-o", "json"], "").is_ok_and(|node| node.contains(PROTECTED))
    });
    assert_eq!(names(&herd.settled("guarded", 1)), [&*vm]);
    herd.request("DELETE", &format!("/vms/{vm}")).reply().ok();
    herd.waiting(&vm, PROTECTED);
    remove(&herd, "guarded");
}

#[test]
fn a_protected_node_that_does_not_come_back_is_stopped_and_kept_beside_a_new_one() {
    let herd = herd("", QUICK_REPAIR);
    let more = json!({"repair": {"after": "1s"}, "maxSize": 1, "maxSurge": 0, "maxUnavailable": 1});
    let sick = nodes_of(&herd, "hung", 1, more).remove(0);
    kubectl(&format!("annotate node {sick} {PROTECTED}=true"));
    herd.edit_machine(&herd.vm(&sick), json!({"fault": "ready"}));
    herd.waiting(&sick, "its machine is off and kept");
    assert_eq!(herd.events("Restarting").len(), 1);
    until("another node", || herd.list("/vms?phase=Ready").len() == 1);
    assert!(std::fs::read_to_string(herd.machine_file(&herd.vm(&sick))).unwrap().contains("\"Off\""));

    herd.edit_machine(&herd.vm(&sick), json!({"fault": null}));
    let foreseen = herd.cli(&format!("start {sick} --dry-run"), "").unwrap();
    assert!(!foreseen.contains("replaces"), "{foreseen}");
    herd.cli(&format!("start {sick}"), "").unwrap();
    assert_eq!(names(&herd.settled("hung", 1)), [sick]);
    remove(&herd, "hung");
}

#[test]
fn a_node_that_is_protected_while_it_waits_for_a_job_outlasts_the_deadline() {
    let (_cluster, herd) = (LivedIn::start(), herd("", ""));
    let always = json!([{"name": "always", "cron": "* * * * *", "for": "1h", "minSize": 1}]);
    herd.create("late", json!({"schedules": always, "drain": {"deadline": "4s"}}));
    let vm = name(&herd.settled("late", 1)[0]);
    job("long", "late", 1, "100m");
    await_pods("long", 1);
    herd.patch("late", json!({"schedules": null}));
    herd.waiting(&vm, "runs to completion");
    kubectl(&format!("annotate node {vm} {PROTECTED}=true"));
    herd.waiting(&vm, PROTECTED);
    herd.holds_past_timer(5.0, "the job runs on", || running_on("long") == [&*vm]);
    assert!(!is_cordoned(&vm));
    remove(&herd, "late");
}

#[test]
fn the_sweep_keeps_an_orphan_that_a_label_tied_a_volume_to() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", "[timeouts]\norphan_grace = '200ms'"));
    herd.cli("backup empty.db", "").unwrap();
    let orphan = nodes_of(&herd, "stray", 1, json!({})).remove(0);
    herd.stop();
    bind(volume("", "disk", "ssd"), on_disk());
    kubectl(&format!("delete node {orphan}"));
    herd.cli("restore empty.db", "").unwrap();
    herd.run();
    herd.post("/cluster/resume-sweep");
    until("it to say why", || {
        assert_eq!(herd.machines(), [&*orphan]);
        herd.cli(&format!("describe {orphan}"), "").is_ok_and(|said| said.contains("claim default/ledger"))
    });
    herd.holds_past_timer(1.0, "it stays", || herd.machines() == [&*orphan]);
    assert!(herd.cli(&format!("delete {orphan}"), "").unwrap_err().contains("nothing was deleted"));
    herd.cli(&format!("delete {orphan} --force"), "").unwrap();
    until("it to go", || herd.machines().is_empty());
}

#[test]
fn what_was_seen_after_a_backup_outlasts_its_restore() {
    let (_cluster, mut herd) = (LivedIn::start(), herd("", ""));
    let home = nodes_of(&herd, "since", 1, json!({})).remove(0);
    herd.cli("backup before.db", "").unwrap();
    run_ledger("since", host_path());
    await_copy(&home, "/var/lib/store");
    stop_ledger();
    herd.stop();
    herd.cli("restore before.db", "").unwrap();
    herd.run();
    herd.post("/node-groups/since/resume");
    roll_spares(&herd, "since", &[&home], "hostPath /var/lib/store");
    remove(&herd, "since");
}

#[test]
fn a_node_whose_machine_and_record_are_gone_is_deleted() {
    let herd = herd("", "[timeouts]\norphan_grace = '200ms'");
    let installation = text(&herd.get("/cluster")["installation"]);
    let (ours, theirs) = (format!("ghost-{installation}-bcdfghjk"), "ghost-bbbbbb-bcdfghjk");
    for name in [&*ours, theirs] {
        apply(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}));
    }
    until("ours to go", || traces("ghost-") == [format!("node {theirs}")]);
    kubectl(&format!("delete node {theirs}"));
}
