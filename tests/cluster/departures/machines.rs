//! Machines and zones that die.

use std::{
    fs,
    time::{Duration, Instant},
};

use super::{History, has_taint, sorted};
use crate::{
    herd, nodes_of, remove,
    support::{lab::*, lived_in::*, *},
};

const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";

/// The machine runs on, but Kubernetes hears nothing of it.
fn silence(herd: &Herd, vm: &Value) {
    herd.edit_machine(vm, json!({"bootedAt": "2200-01-01T00:00:00Z"}));
    until("the Node to be unreachable", || {
        condition(&node(&name(vm))["status"]["conditions"], "Ready")["status"] == "Unknown"
    });
}

#[test]
fn other_zones_make_up_for_a_dead_one_whose_machines_are_judged_when_it_is_back() {
    let herd = herd("", &[sim_zone("b", ""), sim_zone("c", "")].concat());
    herd.create(
        "spread",
        json!({"zones": ["a", "b", "c"], "minSize": 6, "maxSize": 6, "repair": {"after": "3s"}}),
    );
    let lost: Vec<_> = herd.settled("spread", 6).into_iter().filter(|vm| vm["zone"] == "a").collect();
    let [survivor, destroyed] = &lost[..] else { panic!("zone a has {lost:?}") };
    let (zone, away) = (herd.path("data/sim/a"), herd.path("away"));
    let await_reachable = |status: &str| {
        until("the zone's state to be known", || {
            condition(&herd.list("/zones")[0]["conditions"], "Reachable")["status"] == status
        });
    };

    // Only nodeherd's way to the zone is broken.
    fs::rename(&zone, &away).unwrap();
    await_reachable("False");
    herd.holds_in_outage(4.0, "Ready nodes are not made up for", || herd.vms("spread").len() == 6);
    fs::rename(&away, &zone).unwrap();
    await_reachable("True");

    let died = jiff::Timestamp::now();
    lost.iter().for_each(|vm| silence(&herd, vm));
    fs::rename(&zone, &away).unwrap();
    let serving = eventually("six Ready nodes in the other zones", || {
        let ready = herd.list("/vms?group=spread&phase=Ready");
        Some(ready).filter(|ready| ready.len() == 6 && ready.iter().all(|vm| vm["zone"] != "a"))
    });
    let new: Vec<_> = serving.iter().map(|vm| time(&vm["createdAt"])).filter(|at| *at > died).collect();
    assert!(new.len() == 2 && new.iter().all(|at| *at >= died + Duration::from_secs(3)), "{died}: {new:?}");
    for vm in names(&lost) {
        herd.waiting(&vm, "other zones make up for it");
        assert_eq!(herd.vm(&vm)["departure"]["cause"], "ZoneUnreachable");
        assert_eq!(node(&vm)["metadata"]["deletionTimestamp"], Value::Null);
    }

    fs::remove_file(away.join(format!("{}.json", name(destroyed)))).unwrap();
    fs::rename(&away, &zone).unwrap();
    herd.edit_machine(survivor, json!({"bootedAt": died}));
    herd.vm_in_phase(&name(destroyed), "Deleted");
    assert_eq!(sorted(names(&herd.settled("spread", 6))), herd.machines());
    assert_eq!((objects("nodes").len(), herd.events("Launching").len()), (6, 8));
    remove(&herd, "spread");
}

/// Does what a CSI driver's attacher does, and gives the nodes that the volume is attached to.
fn attach() -> Vec<String> {
    let attach = |attachment: &Value| {
        if attachment["status"]["attached"] != true {
            let (name, patch) = (name(&attachment["metadata"]), json!({"status": {"attached": true}}));
            kubectl(&format!("patch volumeattachment {name} --subresource=status --type merge -p {patch}"));
        }
        text(&attachment["spec"]["nodeName"])
    };
    objects("volumeattachments").iter().map(attach).collect()
}

/// Kubernetes' own controller attaches and detaches. It waits six minutes for a kubelet that has the volume in use.
#[test]
fn the_volume_of_a_machine_that_is_gone_moves_within_half_a_minute() {
    // A real kubelet sets this itself.
    let _cluster = LivedIn::with_add_on(|node| {
        kubectl(&format!("annotate node {node} volumes.kubernetes.io/controller-managed-attach-detach=true"));
    });
    let herd = herd("", "");
    let nodes = nodes_of(&herd, "disks", 2, json!({"startupTaints": gate()}));
    let mut disk = volume("disk", "nodeherd.io/group", "disks");
    let source = json!({"csi": {"driver": "san.lab.local", "volumeHandle": "disk"}, "nodeAffinity": null,
        "claimRef": {"namespace": "default", "name": "data-db-0"}});
    json_patch::merge(&mut disk["spec"], &source);
    apply(disk);
    let old = database("db", "disks", 1).remove(0);
    let attached = eventually("the volume to be attached", || {
        attach();
        node(&old)["status"]["volumesAttached"][0].get("name").cloned()
    });
    kubectl(&format!(
        "patch node {old} --subresource=status -p {}",
        json!({"status": {"volumesInUse": [attached]}})
    ));

    let (vm, history) = (herd.vm(&old), History::of_nodes());
    let tainted = || -> Vec<_> {
        let states = history.changes().into_iter().filter(|(node, _)| has_taint(node, OUT_OF_SERVICE));
        states.map(|(node, _)| name(&node["metadata"])).collect()
    };
    silence(&herd, &vm);
    herd.vm_in_phase(&old, "NotReady");
    herd.holds_for_passes("a machine that runs keeps its volume", || attach() == [&*old]);
    assert_eq!(tainted(), [""; 0]);

    fs::remove_file(herd.machine_file(&vm)).unwrap();
    let gone = Instant::now();
    until("the volume to move", || {
        assert!(gone.elapsed() < Duration::from_secs(30), "the volume has not moved: {}", herd.vm(&old));
        let holders = attach();
        !holders.is_empty() && !holders.contains(&old)
    });
    println!("the volume moved after {:?}", gone.elapsed());
    let tainted = tainted();
    assert!(!tainted.is_empty() && tainted.iter().all(|node| *node == old), "{tainted:?} of {nodes:?}");
    assert_eq!(await_pods("db", 1), attach());
    herd.vm_in_phase(&old, "Deleted");

    kubectl("delete statefulset db");
    until("the volume to be detached", || attach().is_empty());
    remove(&herd, "disks");
}
