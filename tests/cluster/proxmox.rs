//! The whole service on the Proxmox stand-in, whose VMs never boot.

use std::{fs, net::TcpListener};

use crate::{
    remove,
    support::{
        fake_api::Fake,
        files::{Files, image},
        proxmox::{Pve, Release, zone},
        *,
    },
};

fn booting(herd: &Herd, count: usize) -> Vec<Value> {
    eventually("the VMs to start", || {
        assert_eq!(herd.list("/vms?phase=Failed"), [] as [Value; 0]);
        Some(herd.list("/vms?phase=Booting")).filter(|vms| vms.len() == count)
    })
}

fn without_templates(hosts: &[&str]) -> (Fake<Pve>, Files) {
    let (fake, files) = (Fake::start(Pve::new(hosts)), Files::start());
    fake.state().guests.clear();
    files.publish("a.qcow2", &image(1, 1 << 20));
    (fake, files)
}

#[test]
fn an_image_is_imported_once_on_each_host_that_needs_it_and_goes_with_its_last_group() {
    for release in [Release::Late8, Release::Nine] {
        let (fake, files) = without_templates(&["pve1", "pve2", "pve3"]);
        fake.state().release = release;
        let theirs = ("pve1".to_owned(), "seeds:import/debian-12.qcow2".to_owned());
        fake.state().imports.insert(theirs.clone(), Vec::new());
        fake.lose_reply("POST /qemu");
        let tables = [lab::least_rights(), &zone("a", &fake.url), &files.table("base", "a.qcow2")];
        let herd = Herd::start(&tables.concat());
        until("the hosts", || herd.list("/zones")[0]["hosts"].as_array().unwrap().len() == 3);
        herd.post("/zones/a/hosts/pve3/cordon");
        herd.create("plain", json!({"image": "base", "minSize": 6}));
        booting(&herd, 6);
        assert_eq!(
            (files.requests("a.qcow2"), fake.count("/upload")),
            (1, 2 + 6),
            "two images and six seeds"
        );
        assert_eq!(fake.state().load(), [3, 3, 0]);
        assert!(
            fake.state().guests.values().all(|guest| guest.boot_fault().is_none())
                && fake.all_faults_struck()
        );
        until("each VM to show its host and its id", || {
            herd.vms("plain").iter().all(|vm| {
                let (id, host) =
                    fake.state().named(&name(vm)).map(|(id, guest)| (id, guest.node.clone())).unwrap();
                vm["machineId"] == json!(id.to_string()) && vm["host"] == host
            })
        });

        remove(&herd, "plain");
        until("only their image to be left", || fake.state().imports.keys().eq([&theirs]));
        assert_eq!(fake.state().trace("plain"), None);
    }
}

#[test]
fn a_template_that_has_a_published_name_is_still_cloned() {
    let fake = Fake::start(Pve::new(&["pve1"]));
    fake.state().guests.get_mut(&9000).unwrap().config.insert("name".into(), "debian-12".into());
    let herd = Herd::start(&[lab::least_rights(), &zone("a", &fake.url)].concat());
    herd.create("own", json!({"image": "debian-12", "minSize": 1}));
    assert_eq!((&booting(&herd, 1)[0]["imageChecksum"], fake.count("POST /clone")), (&Value::Null, 1));
    remove(&herd, "own");
}

#[test]
fn a_bake_leaves_a_template_on_each_host_and_nothing_else() {
    let (fake, files) = without_templates(&["pve1", "pve2"]);
    let mut herd = Herd::prepare(
        &[lab::least_rights(), &zone("a", &fake.url), &files.table("base", "a.qcow2")].concat(),
    );
    let said = std::thread::scope(|scope| {
        let bake = scope.spawn(|| herd.cli("bake base", ""));
        until("the bake to end", || {
            // As the guest does when it is done.
            fake.state().guests.values_mut().for_each(|guest| guest.is_running = false);
            std::thread::sleep(std::time::Duration::from_millis(500));
            bake.is_finished()
        });
        bake.join().unwrap().unwrap()
    });
    assert!(said.contains("now has the image base-k8s-1.34"), "{said}");
    {
        let state = fake.state();
        assert_eq!(
            (state.guests.len(), state.load(), state.isos.len() + state.imports.len()),
            (2, vec![0, 0], 0)
        );
        assert!(state.guests.values().all(|guest| guest.seed().is_none() && guest.get("tags").is_empty()));
    }
    assert!(herd.cli("bake base", "").unwrap_err().contains("already"));

    herd.run();
    herd.create("baked", json!({"image": "base-k8s-1.34", "minSize": 2}));
    for vm in booting(&herd, 2) {
        assert_eq!(fake.state().named(&name(&vm)).unwrap().1.boot_fault(), None);
    }
    remove(&herd, "baked");
}

#[test]
fn a_seed_is_removed_from_a_host_that_was_offline_when_its_vm_was_deleted() {
    let fake = Fake::start(Pve::new(&["pve1", "pve2"]));
    let herd = Herd::start(&[lab::least_rights(), &zone("a", &fake.url)].concat());
    herd.create("moved", json!({}));
    herd.resize("moved", 1);
    let vm = name(&booting(&herd, 1)[0]);
    let host = std::mem::replace(&mut fake.state().named(&vm).unwrap().1.node, "pve2".into());
    assert_eq!(host, "pve1");
    fake.state().hosts.get_mut("pve1").unwrap().is_online = false;
    herd.request("DELETE", &format!("/vms/{vm}")).reply().ok();
    herd.vm_in_phase(&vm, "Deleted");
    assert_eq!(fake.state().isos.len(), 1);

    fake.state().hosts.get_mut("pve1").unwrap().is_online = true;
    until("the seed to go", || fake.state().isos.is_empty());
    remove(&herd, "moved");
}

#[test]
fn a_talos_vm_gets_its_config_by_the_seed_and_shows_the_ports_that_it_opens() {
    let fake = Fake::start(Pve::new(&["pve1"]));
    let mut herd = Herd::prepare(&format!(
        "{}join = 'talos'\ntalos_config = 'worker.yaml'\n{}{}",
        lab::least_rights(),
        zone("a", &fake.url),
        "addresses = { range = '192.168.122.1-192.168.122.1', prefix = 24, gateway = '192.168.122.254' }"
    ));
    fs::write(herd.path("worker.yaml"), "machine: {type: worker, token: abcdef.0123456789abcdef}").unwrap();
    herd.run();
    herd.create("talos", json!({"minSize": 1}));
    let vm = name(&booting(&herd, 1)[0]);
    let seed = String::from_utf8_lossy(fake.state().isos.values().next().unwrap()).into_owned();
    assert!(seed.contains(&format!(r#""hostname": "{vm}""#)) && seed.contains("192.168.122.1/24"));

    // The VM's address is the lab's own.
    for (port, step) in [(50000, "Packages"), (10250, "TlsBootstrap")] {
        let _open = TcpListener::bind(("192.168.122.1", port)).unwrap();
        until(step, || {
            herd.vm(&vm)["steps"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["name"] == step && it["state"] == "Running")
        });
    }
    remove(&herd, "talos");
}
