//! What a killed `nodeherd bake` leaves, on the Proxmox stand-in.

use std::{fs, process::Stdio};

use crate::support::{
    fake_api::Fake,
    proxmox::{Pve, zone},
    *,
};

fn tables(fake: &Fake<Pve>, more: &str) -> String {
    format!("{}{}{more}", lab::least_rights(), zone("a", &fake.url))
}

/// Gives its machine, which runs.
fn kill_a_bake(herd: &Herd, fake: &Fake<Pve>) -> String {
    let running = || -> Vec<String> {
        let state = fake.state();
        state.guests.values().filter(|guest| guest.is_running).map(|guest| guest.get("name").into()).collect()
    };
    let before = running();
    let mut command = herd.command(&["bake", "debian"]);
    let mut bake = command.stdout(Stdio::null()).spawn().unwrap();
    let machine = eventually("its machine", || running().into_iter().find(|name| !before.contains(name)));
    bake.kill().unwrap();
    bake.wait().unwrap();
    machine
}

#[test]
fn the_service_deletes_the_machine_of_its_own_killed_bake_once_no_bake_could_last() {
    let fake = Fake::start(Pve::new(&["pve1"]));
    let mut herd = Herd::start(&tables(&fake, ""));
    let ours = kill_a_bake(&herd, &fake);
    fs::remove_dir_all(herd.path("data/bake")).unwrap();
    let theirs = kill_a_bake(&Herd::start(&tables(&fake, "")), &fake);
    until("the service to see both", || herd.list("/zones")[0]["foreign"].as_array().unwrap().len() == 2);
    herd.holds_for_passes("a bake may still be at work", || fake.state().named(&ours).is_some());

    herd.stop();
    herd.configure(&tables(&fake, &short_timeouts()));
    herd.run();
    until("the machine and its seed to go", || fake.state().trace(&ours).is_none());
    herd.holds_past_timer(1.0, "another installation's bake is left alone", || {
        fake.state().named(&theirs).is_some()
    });
}

#[test]
fn a_bake_removes_what_an_earlier_one_left_under_an_id_of_its_own() {
    let fake = Fake::start(Pve::new(&["pve1"]));
    let mut herd = Herd::prepare(&tables(&fake, ""));
    let stored_id = herd.path("data/bake/installation");
    fs::create_dir_all(herd.path("data/bake")).unwrap();
    fs::write(&stored_id, "bcdfgh").unwrap();
    let earlier = kill_a_bake(&herd, &fake);
    assert!(earlier.starts_with("bake-bcdfgh-"), "{earlier}");

    herd.run();
    let later = kill_a_bake(&herd, &fake);
    assert_eq!(fake.state().trace(&earlier), None);
    assert!(!later.starts_with("bake-bcdfgh-") && !stored_id.exists(), "{later}");
}
