//! The scripts' package installs, against stand-ins for apt-get and systemctl that touch nothing.

use std::{fs, os::unix::fs::PermissionsExt, process::Command};

/// Gives what it said, and the units that are enabled afterwards if it installed anything.
fn install(wrapper: &str) -> (String, Option<String>) {
    let dir = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("sudo", r#"exec "$@""#),
        (
            "apt-get",
            "case $* in *--simulate*) echo 60 newly installed ;; *install*) echo etcd.service >>units; touch done ;; esac",
        ),
        (
            "systemctl",
            r#"case $1 in disable) for unit; do sed -i "/^$unit$/d" units; done ;; *) sed 's/$/ enabled/' units ;; esac"#,
        ),
        (
            "run",
            concat!(
                "source '",
                env!("CARGO_MANIFEST_DIR"),
                "/scripts/lib/tools.sh'; need_programs none:etcd-server"
            ),
        ),
    ] {
        fs::write(dir.path().join(name), format!("#!/bin/bash -eu\n{text}\n")).unwrap();
        fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    fs::write(dir.path().join("units"), "ssh.service\n").unwrap();
    let script = format!("PATH=$PWD:$PATH; {wrapper} 2>&1");
    let said = Command::new("sh").args(["-c", &script]).current_dir(&dir).output().unwrap().stdout;
    let units =
        dir.path().join("done").exists().then(|| fs::read_to_string(dir.path().join("units")).unwrap());
    (String::from_utf8_lossy(&said).into(), units)
}

#[test]
fn a_person_is_asked_first_and_no_service_stays_enabled() {
    let (said, units) = install("echo n | script -qc run /dev/null");
    assert!(said.contains("60 newly installed") && units.is_none(), "{said}");
    for wrapper in ["echo y | script -qc run /dev/null", "run"] {
        let (said, units) = install(wrapper);
        assert_eq!(units.as_deref(), Some("ssh.service\n"), "{said}");
    }
}
