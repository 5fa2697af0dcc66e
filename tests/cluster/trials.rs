//! What a killed `doctor --launch` leaves.

use std::{fs, process::Stdio};

use crate::support::{lab::*, *};

/// The service lists the folder that a trial keeps its machines in, as both would list one host.
fn tables(zone: &str, more: &str) -> String {
    format!("{}{}{more}", cluster(), sim_zone("a", &format!("dir = 'data/doctor/sim/a'\n{zone}")))
}

fn machines(herd: &Herd) -> Vec<String> {
    let files = fs::read_dir(herd.path("data/doctor/sim/a")).into_iter().flatten();
    let files = files.map(|file| file.unwrap().file_name().into_string().unwrap());
    files.filter_map(|file| Some(file.strip_suffix(".json")?.to_owned())).collect()
}

/// Gives its machine, which has joined.
fn kill_a_trial(herd: &Herd) -> String {
    // The trial cannot end while its machine has not started again.
    herd.configure(&tables("resume_time = '1h'", ""));
    let mut trial = herd.command(&["doctor", "--launch", "a"]).stdout(Stdio::null()).spawn().unwrap();
    until("its Node and no token", || matches!(&traces("doctor-")[..], [only] if only.starts_with("node")));
    trial.kill().unwrap();
    trial.wait().unwrap();
    herd.configure(&tables("", ""));
    machines(herd).remove(0)
}

#[test]
fn the_service_deletes_the_machine_and_the_node_of_a_killed_trial() {
    let mut herd = Herd::start(&tables("", ""));
    let machine = kill_a_trial(&herd);
    until("the service to see it", || herd.list("/zones")[0]["foreign"][0]["hasNode"] == true);
    let said = herd.cli(&format!("describe {machine}"), "").unwrap();
    assert!(said.contains("it is deleted in"), "{said}");

    herd.stop();
    herd.configure(&tables("", &short_timeouts()));
    herd.run();
    until("the machine to go", || machines(&herd).is_empty());
    assert_eq!(traces("doctor-"), [""; 0]);

    // The trial's own record of that machine is no obstacle to the next.
    herd.stop();
    herd.configure(&tables("", ""));
    herd.cli("doctor --launch a", "").unwrap();
    assert_eq!(traces("doctor-"), [""; 0]);
}

#[test]
fn a_trial_removes_what_an_earlier_one_left_under_an_id_of_its_own() {
    let mut herd = Herd::prepare("");
    let earlier = kill_a_trial(&herd);
    herd.run();
    herd.stop();
    herd.cli("doctor --launch a", "").unwrap();
    assert_eq!(machines(&herd), [""; 0]);
    assert_eq!(traces("doctor-"), [""; 0]);

    let installation = |machine: &str| machine.split('-').nth(1).unwrap().to_owned();
    assert_ne!(installation(&kill_a_trial(&herd)), installation(&earlier));
    herd.cli("doctor --launch a", "").unwrap();
    assert_eq!(traces("doctor-"), [""; 0]);
}
