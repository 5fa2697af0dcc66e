//! How much of a real VM's way to Ready is nodeherd's own time. Run by `scripts/bench join`.
//!
//! The outside calls are timed from the service's debug log, and Ready is timed against a watch on the
//! Node, so that the time which nodeherd takes to notice counts against it.

#[path = "../tests/support/mod.rs"]
mod support;

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use jiff::Timestamp;
use support::*;

const ROUNDS: usize = 3;

fn main() {
    let mut herd = Herd::prepare(&format!("{}{}", lab::libvirt_zone(""), lab::guest_listener(8081)));
    herd.environment.push(("RUST_LOG".into(), "nodeherd=debug".into()));
    herd.run();
    herd.create("bench", json!({}));
    until("the zone", || condition(&herd.list("/zones")[0]["conditions"], "Reachable")["status"] == "True");
    println!(
        "request to first call | token to launch | Node Ready to VM Ready | own in all | launch | request to Ready"
    );
    for _ in 0..ROUNDS {
        let asked = Timestamp::now();
        herd.resize("bench", 1);
        let node_ready = node_turns_ready();
        let vm = name(&herd.settled("bench", 1)[0]);
        let log = herd.log();
        let logged = |words: &[&str]| -> Timestamp {
            let line =
                log.lines().find(|line| line.contains(&vm) && words.iter().all(|word| line.contains(word)));
            line.unwrap().split(' ').next().unwrap().parse().unwrap()
        };
        let ms = |from: Timestamp, to: Timestamp| to.duration_since(from).as_secs_f64().max(0.0) * 1000.0;
        let (launch_starts, ready) = (logged(&["=Launch", "call starts"]), logged(&["the node is Ready"]));
        let own = [
            ms(asked, logged(&["=CreateToken", "call starts"])),
            ms(logged(&["=CreateToken", "call ends"]), launch_starts),
            ms(node_ready, ready),
        ];
        println!(
            "{:.1} ms | {:.1} ms | {:.1} ms | {:.1} ms | {:.0} ms | {:.1} s",
            own[0],
            own[1],
            own[2],
            own.iter().sum::<f64>(),
            ms(launch_starts, logged(&["=Launch", "call ends"])),
            ms(asked, ready) / 1000.0,
        );
        herd.resize("bench", 0);
        herd.settled("bench", 0);
    }
}

fn node_turns_ready() -> Timestamp {
    let ready = r#"jsonpath={.status.conditions[?(@.type=="Ready")].status}{"\n"}"#;
    let mut watch = Command::new("kubectl")
        .args(["get", "nodes", "--watch", "-o", ready])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    BufReader::new(watch.stdout.take().unwrap())
        .lines()
        .find(|line| line.as_ref().unwrap() == "True")
        .unwrap()
        .unwrap();
    let seen = Timestamp::now();
    watch.kill().unwrap();
    watch.wait().unwrap();
    seen
}
