//! Images that nodeherd downloads, for simulated zones.

use std::{fs, path::Path};

use crate::support::{
    files::{Files, image, sha256},
    *,
};

const FAST: &str = "\n[timeouts]\nbackoff = '200ms'\nmax_backoff = '200ms'\n";

fn files_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn copies(herd: &Herd) -> Vec<String> {
    files_in(&herd.path("data/sim/a")).into_iter().filter(|name| name.ends_with(".qcow2")).collect()
}

fn listed(herd: &Herd) -> Value {
    herd.list("/images").into_iter().find(|image| image["name"] == "base").unwrap()
}

#[test]
fn twenty_launches_share_one_download_and_stay_alike_until_a_refresh() {
    let (files, [old, new]) = (Files::start(), [1, 2].map(|fill| image(fill, 4 << 20)));
    files.publish("a.qcow2", &old);
    files.state().is_held = true;
    let mut herd = Herd::simulated(&files.table("base", "a.qcow2"));
    assert_eq!(listed(&herd)["state"], "NotFetched");
    herd.create("web", json!({"image": "base", "minSize": 12, "maxSize": 20, "maxSurge": "100%"}));
    herd.create("ci", json!({"image": "base", "minSize": 8, "zones": ["b"]}));
    let first = name(&eventually("a VM", || herd.vms("web").pop()));
    herd.waiting(&first, "downloading image base: 45% of 4 MiB");
    assert!(herd.cli("get images", "").unwrap().contains("45% of 4 MiB"));
    files.state().is_held = false;
    herd.settled("ci", 8);
    let pinned = format!("sha256:{}", sha256(&old));
    assert!(herd.settled("web", 12).iter().all(|vm| vm["imageChecksum"] == pinned && vm["image"] == "base"));
    until("the copy to show", || {
        listed(&herd)["zones"][0] == json!({"zone": "a", "state": "Present", "hosts": []})
    });

    files.publish("a.qcow2", &new);
    herd.kill();
    herd.run();
    herd.resize("web", 13);
    assert!(herd.settled("web", 13).iter().all(|vm| vm["imageChecksum"] == pinned));
    assert_eq!(files.requests("a.qcow2"), 1);

    let is_current = || {
        condition(&herd.get("/node-groups/web")["status"]["conditions"], "ModelUpdated")["status"] == "True"
    };
    herd.post("/images/base/refresh?dryRun=true");
    assert!(listed(&herd)["state"] == "Ready" && is_current());
    assert_eq!(herd.post("/images/base/refresh")["items"][0]["state"], "Downloading");
    until("the VMs to be out of date", || !is_current());
    assert!(herd.vms("web").iter().all(|vm| vm["phase"] == "Ready"), "nothing is replaced unasked");
    herd.post("/node-groups/web/roll");
    until("the roll", || {
        herd.vms("web").iter().all(|vm| vm["imageChecksum"] == format!("sha256:{}", sha256(&new)))
    });
    assert_eq!(copies(&herd).len(), 2, "the other group has the old build");

    herd.post("/images/base/refresh");
    until("the second look", || herd.events("ImageFetched").len() == 3);
    assert_eq!(files.requests("a.qcow2"), 2, "the checksum showed that nothing is new");

    fs::write(herd.path("data/sim/a/nodeherd-bcdfgh-base-0123456789ab.qcow2"), "").unwrap();
    herd.request("DELETE", "/node-groups/ci").reply().ok();
    until("the old build to go", || {
        copies(&herd).len() == 2 && !copies(&herd).concat().contains(&sha256(&old)[..12])
    });
    herd.request("DELETE", "/node-groups/web").reply().ok();
    until("only the other installation's to be left", || {
        copies(&herd) == ["nodeherd-bcdfgh-base-0123456789ab.qcow2"]
    });
    herd.request("POST", "/images/nope/refresh").reply().problem(404, "ImageNotFound");
}

#[test]
fn a_broken_or_wrong_download_leaves_nothing_and_says_why() {
    let good = image(1, 1 << 20);
    for cause in
        ["and should be", "broke off", "404 Not Found", "is a web page", "no SHA-256 or SHA-512 of a.qcow2"]
    {
        let files = Files::start();
        files.publish("a.qcow2", &good);
        match cause {
            "and should be" => fs::write(files.path("a.qcow2"), image(2, 1 << 20)).unwrap(),
            "broke off" => files.state().breaks_off = true,
            "404 Not Found" => fs::remove_file(files.path("a.qcow2")).unwrap(),
            "is a web page" => files.publish("a.qcow2", b"<html>Sign in</html>"),
            _ => files.publish("b.qcow2", &good),
        }
        let table = files.table("base", "a.qcow2?key=hunter2").replace("http://", "http://me:hunter2@");
        let mut herd = Herd::simulated(&format!("{table}{}", FAST.replace("200ms", "1h")));
        let said = herd
            .cli("apply --wait -f -", &group("web", json!({"image": "base", "minSize": 3})).to_string())
            .unwrap_err();
        assert!(said.contains("ImageNotFound at step Requested") && said.contains(cause), "{said}");
        assert_eq!(
            (listed(&herd)["state"].as_str(), herd.list("/vms?phase=Failed").len()),
            (Some("Failed"), 1)
        );
        assert_eq!((files_in(&herd.path("data/images")), herd.machines()), (vec![], vec![]));
        assert!(![said, herd.log(), listed(&herd).to_string()].concat().contains("hunter2"));

        files.publish("a.qcow2", &good);
        files.state().breaks_off = false;
        herd.kill();
        herd.configure(&format!("{SIMULATED}{}{table}{FAST}", sim_zone("a", "")));
        herd.run();
        herd.patch("web", json!({"labels": {"try": "again"}}));
        until("a Ready VM", || !herd.list("/vms?phase=Ready").is_empty());
    }
}

#[test]
fn a_download_outlives_a_crash_and_a_failed_refresh_changes_nothing() {
    let files = Files::start();
    files.publish("a.qcow2", &image(1, 1 << 20));
    files.state().is_held = true;
    let mut herd = Herd::simulated(&files.table("base", "a.qcow2"));
    herd.create("web", json!({"image": "base", "minSize": 1}));
    until("a partial file", || files_in(&herd.path("data/images")).len() == 1);
    herd.kill();
    files.state().is_held = false;
    herd.run();
    let pinned = text(&herd.settled("web", 1)[0]["imageChecksum"]);
    assert_eq!(files_in(&herd.path("data/images")), [&pinned[7..]]);

    fs::write(files.path("SUMS"), format!("{} a.qcow2", sha256(b"other"))).unwrap();
    herd.post("/images/base/refresh");
    until("the refresh to fail", || !listed(&herd)["failure"].is_null());
    herd.resize("web", 2);
    assert!(herd.settled("web", 2).iter().all(|vm| vm["imageChecksum"] == pinned));
}

#[test]
fn another_checksum_in_the_configuration_makes_vms_out_of_date() {
    let table = |fill| {
        format!(
            "[images.base]\nurl = 'a.qcow2'\nsha256 = 'sha256:{}'",
            sha256(&image(fill, 4096)).to_uppercase()
        )
    };
    let tables = |fill| format!("{SIMULATED}{}{}", sim_zone("a", "image = 'base'"), table(fill));
    let mut herd = Herd::prepare(&tables(1));
    fs::write(herd.path("a.qcow2"), image(1, 4096)).unwrap();
    herd.cli("doctor --launch a", "").unwrap();
    assert_eq!(files_in(&herd.path("data/doctor/sim/a")), [".identity"]);
    herd.run();
    herd.create("web", json!({"minSize": 1}));
    let vm = name(&herd.settled("web", 1)[0]);
    herd.stop();
    herd.configure(&tables(2));
    herd.run();
    until("the VM to be out of date", || {
        condition(&herd.vm(&vm)["conditions"], "ModelUpdated")["message"]
            .to_string()
            .contains("the image's build")
    });

    for (keys, fault) in [
        ("url = 'a.qcow2'", "images.base.sha256: set either"),
        ("url = 'a.qcow2'\nsha256 = 'abc'", "images.base.sha256: must be 64"),
        ("url = 'ftp://a/b'\nchecksums = 'none'", "images.base.url: must be an http"),
    ] {
        herd.configure(&format!("{SIMULATED}{}[images.base]\n{keys}", sim_zone("a", "")));
        assert!(herd.refused_start().contains(fault), "{}", herd.refused_start());
    }
}
