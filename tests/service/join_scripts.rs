//! The real join script for k3s, RKE2 and `script`, in a folder, among stand-ins for the installers and systemd.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use nodeherd::{
    bootstrap::Bootstrap,
    config::Config,
    model::{FailureCode::*, StepName::*, *},
};

use crate::support::*;

/// The agent's unit is in the state that the file `state` has, and its journal is the file `journal`.
const STAND_INS: [(&str, &str); 4] = [
    ("systemctl", r#"echo "$*" >>systemctl.log; case $1 in show) cat state ;; cat) exit 1 ;; esac"#),
    ("journalctl", "cat journal"),
    ("curl", r#"while [ "$1" != --output ]; do shift; done; echo "$3" >fetched; cp installer "$2""#),
    (
        "ip",
        r#"case $* in *link) echo 'enp7s0 UP 86:00:00:00:00:09' ;; *) echo 'enp7s0 UP 10.0.1.3/32' ;; esac"#,
    ),
];
const INSTALLER: &str = r#"echo "$* $(env | grep ^INSTALL_ | sort | xargs)" >installed"#;

struct Guest {
    root: tempfile::TempDir,
    bootstrap: Bootstrap,
    user_data: String,
}

impl Guest {
    fn new(cluster: &str, zone: &str, version: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        fs::write(root.path().join("token"), "abc").unwrap();
        let config =
            Config::parse(&format!("[cluster]\n{cluster}\n[zones.a]\n{zone}\n{MACHINE_TYPES}"), root.path())
                .unwrap();
        let more = json!({"image": "x", "labels": {"tier": "web"}, "kubeletArgs": {"max-pods": "42"}, "taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]});
        let group = Definition::read(group("web", more), &config.catalog, None).unwrap();
        let mut vm = Vm::requested("web-bcdfgh-22222222".into(), &group, jiff::Timestamp::UNIX_EPOCH);
        vm.assign(&group, &"a".into(), &config.catalog);
        vm.marks = vm.wanted_marks(&group).into();
        let build = Build {
            machine: MachineType::default(),
            image: None,
            kubernetes_version: version.parse().unwrap(),
            startup_taints: vec![],
            mounts: vec![],
            revision: Revision::default(),
        };
        let target = JoinTarget {
            endpoint: "10.0.0.1:9345".into(),
            ca_pins: vec!["c0ffee".into()],
            release: "v1.34.3+k3s2".into(),
        };
        let bootstrap = Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), config.bootstrap);
        let guest =
            Self { user_data: bootstrap.user_data(&vm, &build, &group, &target).unwrap(), root, bootstrap };
        for file in CloudConfig::parse(&guest.user_data).unwrap().as_json()["write_files"].as_array().unwrap()
        {
            guest.write(
                &text(&file["path"])[1..],
                &String::from_utf8(STANDARD.decode(text(&file["content"])).unwrap()).unwrap(),
            );
        }
        STAND_INS.iter().for_each(|(name, script)| {
            guest.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n"))
        });
        for (name, content) in [
            ("installer", INSTALLER),
            ("state", "NRestarts=0\nSubState=running"),
            ("journal", "Running kubelet --address"),
            ("var/lib/cloud/data/instance-id", "4711\n"),
            ("var/log/nodeherd-join.log", ""),
        ] {
            guest.write(name, content);
        }
        guest
    }

    fn agent(method: &str, version: &str) -> Self {
        Self::new(&format!("join = '{method}'\nendpoint = '10.0.0.1'"), "provider = 'libvirt'", version)
    }

    fn write(&self, name: &str, content: &str) {
        let path = self.root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        // By another process: a file that this one held open while a test beside it forked could not be run.
        assert!(
            Command::new("sh")
                .args(["-c", r#"printf %s "$1" >"$0""#])
                .arg(&path)
                .arg(content)
                .status()
                .unwrap()
                .success()
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.path().join(name)).unwrap()
    }

    fn boot(&self) -> GuestReport {
        let root: &Path = self.root.path();
        let mut script = Command::new(root.join("var/lib/cloud/instance/scripts/zz-nodeherd-join"));
        script
            .current_dir(root)
            .env_clear()
            .env("PATH", format!("{}/bin:/usr/bin:/bin", root.display()))
            .env("NODEHERD_ROOT", root);
        let status =
            script.envs([("NODEHERD_CONSOLE", "/dev/null"), ("NODEHERD_PATIENCE", "0")]).status().unwrap();
        let report =
            self.bootstrap.read_log(&"web-bcdfgh-22222222".into(), &self.read("var/log/nodeherd-join.log"));
        assert_eq!(status.success(), report.failure.is_none(), "{}", report.log);
        report
    }

    fn agent_configuration(&self, method: &str) -> Value {
        serde_json::from_str(&self.read(&format!("etc/rancher/{method}/config.yaml.d/90-nodeherd.yaml")))
            .unwrap()
    }
}

#[test]
fn an_agent_is_installed_at_the_right_version_configured_and_started() {
    for (method, version, choice) in [
        ("k3s", "1.34", "INSTALL_K3S_VERSION=v1.34.3+k3s2"),
        ("k3s", "1.33", "INSTALL_K3S_CHANNEL=v1.33"),
        ("rke2", "1.33.2", "INSTALL_RKE2_VERSION=v1.33.2+rke2r1"),
    ] {
        let guest = Guest::agent(method, version);
        let report = guest.boot();
        assert_eq!((report.steps, report.failure), (vec![Packages, Preflight, KubeletStart], None));
        assert_eq!(guest.read("fetched").trim(), format!("https://get.{method}.io"));
        assert!(guest.read("installed").starts_with("agent ") && guest.read("installed").contains(choice));
        assert!(guest.read("systemctl.log").contains(&format!("restart --no-block {method}-agent")));
        let config = guest.agent_configuration(method);
        assert!(
            text(&config["token"]).starts_with("K10c0ffee::")
                && config["node-label+"].to_string().contains("tier=web")
        );
        assert_eq!(config["node-taint+"], json!(["a=b:NoSchedule"]));
        assert_eq!(
            config["kubelet-arg+"],
            json!(["max-pods=42", "provider-id=libvirt://web/object?type=node&name=web-bcdfgh-22222222"])
        );
    }
}

#[test]
fn each_failure_of_an_agent_is_named() {
    let (starting, exiting) = ("NRestarts=0\nSubState=start", "NRestarts=2\nSubState=auto-restart");
    for method in ["k3s", "rke2"] {
        for (state, journal, code) in [
            (starting, "Node password rejected, duplicate hostname", NodeNameTaken),
            (starting, "token CA hash does not match the Cluster CA certificate hash", CaPinMismatch),
            (starting, "failed to retrieve configuration from server: 401 Unauthorized", TokenRejected),
            (starting, "failed to get CA certs: dial tcp: no route to host", ApiServerUnreachable),
            (exiting, "Error: failed to parse kubelet flag: unknown flag: --nope", KubeletExited),
        ] {
            let guest = Guest::agent(method, "1.34");
            guest.write("state", state);
            guest.write("journal", journal);
            let failure = guest.boot().failure.unwrap();
            assert!(
                (failure.code, failure.step) == (code, Some(Preflight)) && failure.message.contains(journal),
                "{failure:?}"
            );
        }
        let guest = Guest::agent(method, "1.34");
        guest.write("installer", "echo '[ERROR] Download failed'; exit 7");
        let failure = guest.boot().failure.unwrap();
        assert_eq!(
            (failure.code, failure.step, failure.exit_code),
            (PackagesFailed, Some(Packages), Some(7))
        );
    }
}

#[test]
fn on_hetzner_the_guest_finds_its_id_and_its_private_address() {
    let zone = "provider = 'hetzner'\nlocation = 'fsn1'\ntoken_file = 'token'\nnetwork = 'cluster'\ncloud_controller = true";
    let guest = Guest::new("join = 'k3s'\nendpoint = '10.0.0.1'", zone, "1.34");
    assert_eq!(guest.boot().failure, None);
    let config = guest.agent_configuration("k3s");
    assert_eq!([&config["node-ip"], &config["flannel-iface"]], ["10.0.1.3", "enp7s0"]);
    assert_eq!(
        config["kubelet-arg+"],
        json!(["cloud-provider=external", "max-pods=42", "provider-id=hcloud://4711"])
    );
}

#[test]
fn the_users_own_script_is_told_all_and_its_failure_is_reported() {
    let script =
        "echo nodeherd-step: KubeletStart; echo $NODEHERD_NAME $NODEHERD_TAINTS $NODEHERD_JOIN_TOKEN; exit 3";
    let failure =
        Guest::new(&format!("join = 'script'\njoin_script = '{script}'"), "provider = 'libvirt'", "1.34")
            .boot()
            .failure
            .unwrap();
    assert_eq!(failure.message, "the join_script failed: web-bcdfgh-22222222 a=b:NoSchedule [redacted]");
    assert_eq!((failure.code, failure.step, failure.exit_code), (JoinFailed, Some(KubeletStart), Some(3)));
}

#[test]
fn cloud_init_accepts_the_user_data() {
    for method in ["kubeadm", "k3s", "rke2"] {
        let guest = Guest::agent(method, "1.34");
        guest.write("user-data", &guest.user_data);
        let mut schema = Command::new("scripts/cloud-init-schema");
        let output = schema.arg(guest.root.path().join("user-data")).output().unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}
