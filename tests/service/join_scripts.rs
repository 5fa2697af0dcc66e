//! The real join script in a folder, among stand-ins for the installers and systemd.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use base64::{Engine, engine::general_purpose::STANDARD};
use nodeherd::internals::{
    bootstrap::Bootstrap,
    config::Config,
    model::{FailureCode::*, StepName::*, *},
};

use crate::support::*;

/// The agent's unit is in the state that the file `state` has, and its journal is the file `journal`.
const STAND_INS: [(&str, &str); 7] = [
    ("modprobe", ""),
    ("sysctl", ""),
    ("apt-mark", ""),
    ("systemctl", r#"echo "$*" >>systemctl.log; case $1 in show) cat state ;; cat) exit 1 ;; esac"#),
    ("journalctl", "cat journal"),
    ("curl", r#"while [ "$1" != --output ]; do shift; done; echo "$3" >fetched; cp installer "$2""#),
    (
        "ip",
        r#"case $* in *link) echo 'enp7s0 UP 86:00:00:00:00:09' ;; *) echo 'enp7s0 UP 10.0.1.3/32' ;; esac"#,
    ),
];
const HOST_PROGRAMS: &str = "awk cat chmod cp cut echo env grep install md5sum mkdir mkfifo rm sed sh sleep sort sync tail touch tr xargs";
/// An update fails once with each line of the file `refusals`. An install brings the programs of `packaged`.
const PACKAGE_MANAGER: &str = r#"
echo "$* $APT_SEQUOIA_CRYPTO_POLICY" >>packages.log
case $* in
  *update) [ ! -s refusals ] || { sed -n 1p refusals; sed -i 1d refusals; exit 100; } ;;
  *install*) [ ! -d packaged ] || cp packaged/* bin ;;
esac"#;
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
        vm.applied = vm.wanted_labels_and_taints(&group).into();
        let build = Build {
            machine: MachineType::default(),
            image: None,
            image_build: None,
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
        STAND_INS.iter().for_each(|(name, script)| guest.program(name, script));
        // Only these of the host's programs, so that its own package manager and containerd stay out of sight.
        for program in HOST_PROGRAMS.split(' ') {
            let path = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(program));
            std::os::unix::fs::symlink(
                path.iter().find(|path| path.exists()).unwrap(),
                guest.root.path().join("bin").join(program),
            )
            .unwrap();
        }
        guest.program("apt-get", PACKAGE_MANAGER);
        for (name, content) in [
            ("installer", INSTALLER),
            ("etc/os-release", "ID=debian\nVERSION_CODENAME=trixie\nVERSION_ID=\"9.8\"\n"),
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

    fn program(&self, name: &str, script: &str) {
        self.write(&format!("bin/{name}"), &format!("#!/bin/sh\n{script}\n"));
    }

    /// For an image that lacks the node's programs until they are installed.
    fn stock(version: &str) -> Self {
        let guest = Self::new("", "provider = 'libvirt'", version);
        guest.write(
            "packaged/containerd",
            "#!/bin/sh\necho 'SystemdCgroup = false; bin_dir = /usr/lib/cni'\n",
        );
        guest.write("packaged/kubeadm", "#!/bin/sh\n");
        guest
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.path().join(name)).unwrap()
    }

    fn boot(&self) -> GuestReport {
        let root: &Path = self.root.path();
        let mut script = Command::new(root.join("var/lib/cloud/instance/scripts/zz-nodeherd-join"));
        script.current_dir(root).env_clear().env("PATH", root.join("bin")).env("NODEHERD_ROOT", root);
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
        let packages = fs::read_to_string(guest.root.path().join("packages.log")).unwrap_or_default();
        assert_eq!(packages.contains("iptables"), method == "rke2");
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

#[test]
fn apt_is_waited_for_and_gets_what_an_old_repository_needs() {
    let guest = Guest::stock("1.30");
    guest.program("curl", r#"while [ "$1" != --output ]; do shift; done; case $3 in *v1.3[0-5]*) echo "$3" >"$2" ;; *) exit 22 ;; esac"#);
    guest.write("usr/share/apt/default-sequoia.config", "[packets]\nsignature.v3 = 2026-02-01\n");
    let expired = "EXPKEYSIG 234654DA9A296436 E: The repository is not signed.\n";
    guest.write("refusals", &format!("E: Could not get lock\n{expired}Policy rejected packet type: Signature Packet v3 is not considered secure\n"));
    assert_eq!(guest.boot().failure, None);
    assert_eq!(
        guest.read("etc/apt/keyrings/kubernetes.asc"),
        "https://pkgs.k8s.io/core:/stable:/v1.35/deb/Release.key\n"
    );
    assert!(guest.read("etc/nodeherd/sequoia.config").contains("signature.v3 = 2100"));
    assert!(guest.read("packages.log").ends_with(&format!(
        " containerd conntrack kubelet=1.30.* kubeadm=1.30.* {}/etc/nodeherd/sequoia.config\n",
        guest.root.path().display()
    )));
    assert_eq!(guest.read("etc/containerd/config.toml"), "SystemdCgroup = true; bin_dir = /opt/cni/bin\n");

    let guest = Guest::stock("1.30");
    guest.write("refusals", &expired.repeat(2));
    let failure = guest.boot().failure.unwrap();
    assert!(failure.code == PackagesFailed && failure.hint.contains("key has expired"), "{failure:?}");
}

#[test]
fn a_preinstalled_containerd_is_configured_unless_somebody_has_done_that() {
    for (written, is_replaced) in [(None, true), (Some("the package's"), true), (Some("somebody's"), false)] {
        let guest = Guest::stock("1.34");
        guest.write("bin/containerd", &guest.read("packaged/containerd"));
        guest.program(
            "dpkg-query",
            r#"echo " /etc/containerd/config.toml $(printf "the package's" | md5sum)""#,
        );
        written.iter().for_each(|content| guest.write("etc/containerd/config.toml", content));
        assert_eq!(guest.boot().failure, None);
        assert_eq!(
            guest.read("etc/containerd/config.toml").contains("SystemdCgroup = true"),
            is_replaced,
            "{written:?}"
        );
        assert!(!guest.read("packages.log").contains("containerd"));
    }
}

#[test]
fn kubernetes_1_38_gets_containerd_2() {
    let guest = Guest::stock("1.38.1");
    guest.program("containerd", "echo containerd github.com/containerd/containerd 1.7.24~ds1");
    assert_eq!(guest.boot().failure, None);
    assert!(
        guest.read("packages.log").contains(" containerd.io conntrack kubelet=1.38.1-* kubeadm=1.38.1-*")
    );
    assert!(
        guest
            .read("etc/apt/sources.list.d/containerd.list")
            .ends_with("https://download.docker.com/linux/debian trixie stable\n")
    );
}

#[test]
fn an_image_with_dnf_gets_rpm_repositories_and_permissive_selinux() {
    let guest = Guest::stock("1.34");
    fs::remove_file(guest.root.path().join("bin/apt-get")).unwrap();
    assert!(guest.boot().failure.unwrap().message.contains("neither apt-get nor dnf"));

    guest.write("var/log/nodeherd-join.log", "");
    guest.program("dnf", PACKAGE_MANAGER);
    guest.program("setenforce", "echo $1 >enforcing");
    guest.write("etc/selinux/config", "SELINUX=enforcing\n");
    assert_eq!(guest.boot().failure, None);
    assert!(
        guest
            .read("packages.log")
            .contains("install containerd.io conntrack-tools kubelet-1.34.* kubeadm-1.34.*")
    );
    let kubernetes = guest.read("etc/yum.repos.d/kubernetes.repo");
    assert!(
        kubernetes.contains("baseurl=https://pkgs.k8s.io/core:/stable:/v1.34/rpm/\n")
            && kubernetes.contains("exclude=kubelet")
    );
    assert!(guest.read("etc/yum.repos.d/containerd.repo").contains("/linux/centos/9/$basearch/stable\n"));
    assert_eq!([guest.read("etc/selinux/config"), guest.read("enforcing")], ["SELINUX=permissive\n", "0\n"]);
}
