use std::{thread::sleep, time::Duration};

use crate::{
    remove,
    support::{lab::*, *},
};

#[test]
fn kill_9_leaks_nothing_and_a_foreign_domain_is_never_touched() {
    // An empty disk boots nothing, which leaves the processors to the other tests.
    virsh("vol-create-as default blank.qcow2 1G --format qcow2");
    let mut herd =
        Herd::start(&format!("{}[timeouts]\norphan_grace = '1s'", libvirt_zone("image = 'blank.qcow2'")));
    let foreign = format!("other-{}-22222222", text(&herd.get("/cluster")["installation"]));
    try_run("virsh", &["define", "/dev/stdin"], &empty_domain(&foreign)).unwrap();
    virsh(&format!("start {foreign}"));
    virsh(&format!("vol-create-as default {foreign}.qcow2 1M"));
    let foreign_before = (virsh(&format!("dumpxml {foreign}")), traces("other-"));

    herd.create("other", json!({}));
    herd.create("crash", json!({}));
    for (round, size) in [3, 1, 3, 0, 2, 0, 3, 2].into_iter().enumerate() {
        herd.resize("crash", size);
        for pause in [150, 400, 900] {
            sleep(Duration::from_millis(pause + round as u64 * 110));
            herd.kill();
            herd.run();
        }
    }
    let settled = |vms: &Vec<Value>| vms.len() == 2 && vms.iter().all(|vm| vm["phase"] == "Booting");
    let vms = names(&eventually("two VMs", || Some(herd.vms("crash")).filter(settled)));
    let parts = |vm: &String| {
        ["token {}", "domain {}", "file {}.qcow2", "file {}-seed.img", "file {}-console.log"]
            .map(|part| part.replace("{}", vm))
    };
    let (mut expected, mut found) = (vms.iter().flat_map(parts).collect::<Vec<_>>(), traces("crash-"));
    expected.sort();
    found.sort();
    assert_eq!(found, expected);

    herd.request("DELETE", "/node-groups/other").reply().ok();
    remove(&herd, "crash");
    assert_eq!((virsh(&format!("dumpxml {foreign}")), traces("other-")), foreign_before);
    virsh(&format!("destroy {foreign}"));
}

/// It runs apart from the others, which need libvirt.
#[test]
fn long_a_restart_of_libvirtd_during_launches_leaks_nothing() {
    virsh("vol-create-as default empty.qcow2 1G --format qcow2");
    let herd = Herd::start(&format!(
        "{}[timeouts]\nbackoff = '1s'\norphan_grace = '1s'",
        libvirt_zone("image = 'empty.qcow2'\npoll_interval = '500ms'")
    ));
    herd.create("cut", json!({}));
    for size in [2, 4] {
        let domains = || virsh("list --all --name").matches("cut-").count();
        let before = domains();
        herd.resize("cut", size);
        until("a launch to be under way", || domains() > before);
        service("stop libvirtd");
        service("start libvirtd");
        let mut max_size = 10;
        until("the machines", || {
            // An edit ends the back-off, which these VMs cannot end by becoming Ready.
            if !herd.list("/vms?phase=Pending").is_empty() {
                max_size += 1;
                herd.patch("cut", json!({"maxSize": max_size}));
            }

            herd.vms("cut").len() == size as usize && herd.list("/vms?phase=Booting").len() == size as usize
        });
        assert_eq!(domains(), size as usize);
    }
    remove(&herd, "cut");
}
