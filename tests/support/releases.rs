//! Each folder of `tests/releases` is the data directory of a release, with what that release made of it. None may ever change.

use std::{fs, path::Path, process::Command};

use super::{Ask, Herd, Value, json, name, text};

/// Those that are at rest, each on a copy of its folder, and not yet started.
pub fn all() -> Vec<Herd> {
    let folders = fs::read_dir("tests/releases").unwrap().map(|entry| entry.unwrap().path());
    let herds: Vec<_> =
        folders.filter(|it| it.join("replies.json").exists()).map(|it| copy_of(&it)).collect();
    assert!(!herds.is_empty());
    herds
}

/// It has a group for each kind of departure that the format had, and is not yet started.
pub fn with_departures(format: u32) -> Herd {
    let herd = copy_of(Path::new(&format!("tests/releases/departures-{format}")));
    // Each removal would else take ten seconds, which no earlier format has waited for.
    let config = fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    fs::write(
        herd.path("nodeherd.toml"),
        config.replace("timeouts = {", "timeouts = { load_balancers = '0s',"),
    )
    .unwrap();
    // A stored reply is dropped after a day.
    drop(herd.sql("UPDATE replies SET time = 4000000000000"));
    herd
}

fn copy_of(folder: &Path) -> Herd {
    let mut herd = Herd::prepare("");
    herd.use_sqlite();
    assert!(
        Command::new("cp").arg("-R").arg(folder.join(".")).arg(herd.dir.path()).status().unwrap().success()
    );
    herd
}

pub fn assert_whole(herd: &Herd) {
    let said: serde_json::Map<String, Value> =
        serde_json::from_slice(&fs::read(herd.path("replies.json")).unwrap()).unwrap();
    for (path, then) in said {
        let mut now = herd.get(&path);
        let unmerged = now.clone();
        merge(&mut now, &then);
        assert_eq!(now, unmerged, "{path}");
    }
}

/// Lays `part` over `whole`, which stays the same if it has all of it.
fn merge(whole: &mut Value, part: &Value) {
    match part {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| merge(&mut whole[key], value)),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| merge(&mut whole[index], item))
        }
        value => *whole = value.clone(),
    }
}

/// The causes that the VMs of each group of [`with_departures`] have after the upgrade, in alphabetical order.
fn causes_in(group: &str) -> &'static [&'static str] {
    match group {
        "bystander" | "kept" | "warm" => &[],
        // No earlier format tells a lower target from a deletion by name.
        "delete" | "delete-forced" | "deleted" | "lower-target" => &["DeletionAsked"],
        _ if group.starts_with("removal-") => &["DeletionAsked"],
        "delete-group" => &["GroupDeleted"],
        "replace" | "replace-forced" => &["ReplacementAsked"],
        "edit" | "edit-draining" | "edit-stopped" | "finishing" => &["Edited"],
        "roll" => &["Rolled"],
        "roll-all" | "sized" => &["RolledAll"],
        "expiry" => &["Expired", "Expired"],
        "zone-drain" => &["ZoneDrained"],
        "host-drain" => &["HostDrained"],
        "zone-removed" => &["ZoneRemoved"],
        // Nor does any say why a node that nobody has named is one too many.
        "schedule" => &["Surplus"],
        _ if group.starts_with("unneeded-") => &["Unneeded"],
        "consolidation" => &["Consolidated", "Consolidated"],
        "consolidation-half" => &["Consolidated", "Surplus"],
        "repair-restart" => &["Restarted"],
        "repair" | "repair-kept" => &["Unhealthy"],
        "launch-failed" | "launch-held" => &["LaunchFailed"],
        "warm-discarded" => &["LeftWarmPool"],
        _ if group.starts_with("stop") => &["Stopped"],
        "forget" => &["Forgotten"],
        _ => panic!("nothing is expected of group {group}"),
    }
}

fn read(herd: &Herd, file: &str) -> Value {
    serde_json::from_slice(&fs::read(herd.path(file)).unwrap()).unwrap()
}

/// For each group: its target, the phase of each stored VM and those of the new ones, once the old release was done.
fn endings(herd: &Herd) -> serde_json::Map<String, Value> {
    serde_json::from_value(read(herd, "endings.json")).unwrap()
}

/// The caller keeps the VMs' records from changing.
pub fn assert_causes(herd: &Herd) {
    let wrong = endings(herd).into_iter().filter_map(|(group, ending)| {
        let vms = ending["stored"].as_object().unwrap().keys().map(|vm| herd.vm(vm));
        let mut causes: Vec<_> = vms.filter_map(|vm| vm["departure"].get("cause").map(text)).collect();
        causes.sort();
        (causes != causes_in(&group)).then(|| format!("{group} has {causes:?}"))
    });
    assert_eq!(Vec::from_iter(wrong), [""; 0]);
}

/// Repeats the requests that the old release has answered. Each must get its stored reply.
pub fn assert_replies(herd: &Herd) {
    for asked in read(herd, "requests.json").as_array().unwrap() {
        let mut request = herd.request(&text(&asked["method"]), &text(&asked["path"]));
        if let Some(body) = asked["body"].as_str() {
            request = request.header("Content-Type", "application/json").body(body.to_owned());
        }
        let key = text(&asked["key"]);
        let reply = request.header("Idempotency-Key", &key).reply().ok();
        assert_eq!(reply["name"], asked["name"]);
        if text(&asked["path"]).starts_with("/vms/") {
            assert_eq!(reply["departure"]["cause"], causes_in(&key)[0], "{reply}");
            assert!(reply["phase"] != "Deleted" && reply["phase"] != "Stopped", "{reply}");
        }
    }
}

/// Waits until each group is as the old release has left it when it ran on, and checks that it stays so.
pub fn assert_endings(herd: &Herd) {
    let endings = endings(herd);
    let differences = || -> Vec<String> {
        let groups = herd.list("/node-groups?limit=1000");
        let vms = [herd.list("/vms?limit=1000"), herd.list("/vms?limit=1000&phase=Deleted")].concat();
        let difference = |(group, then): (&String, &Value)| {
            let target = groups.iter().find(|it| it["name"] == *group).map(|it| &it["status"]["targetSize"]);
            let (mut stored, mut new) = (json!({}), Vec::new());
            for vm in vms.iter().filter(|vm| vm["group"] == *group) {
                match then["stored"].get(name(vm)) {
                    Some(_) => stored[name(vm)] = vm["phase"].clone(),
                    None => new.push(text(&vm["phase"])),
                }
            }
            new.sort();
            let now = json!({"target": target, "stored": stored, "new": new});
            (now != *then).then(|| format!("{group} is {now}, not {then}"))
        };
        endings.iter().filter_map(difference).collect()
    };
    let started = std::time::Instant::now();
    super::until("the departures to end", || {
        let left = differences();
        assert!(left.is_empty() || started.elapsed().as_secs() < 90, "{}", left.join("\n"));
        left.is_empty()
    });
    let machines = herd.machines();
    herd.holds_for_passes("no other VM is replaced", || {
        differences().is_empty() && herd.machines() == machines
    });
}
