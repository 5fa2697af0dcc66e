//! `nodeherd init` for each kind of cluster, and for Proxmox.

use std::{fs, process::Command};

use crate::support::{
    fake_api::{Api, Fake, Request, Response},
    proxmox::{self, Pve},
    *,
};

/// An API server that has one control-plane Node, and nothing else.
struct OneNode {
    kubelet: &'static str,
    system: &'static str,
}

impl Api for OneNode {
    fn answer(&mut self, request: &Request) -> Response {
        let node = json!({
            "metadata": {"name": "a", "labels": {"node-role.kubernetes.io/control-plane": "true"}},
            "status": {
                "addresses": [{"type": "Hostname", "address": "a"}, {"type": "InternalIP", "address": "10.0.0.10"}],
                "nodeInfo": {"kubeletVersion": self.kubelet, "osImage": self.system},
            },
        });
        let status = if request.path == "/api/v1/nodes" { 200 } else { 403 };
        Response {
            status,
            reason: "-".into(),
            headers: Vec::new(),
            body: json!({"metadata": {}, "items": [node]}),
        }
    }
}

/// On a host with no other program than those of `bin`.
fn beside(kubelet: &'static str, system: &'static str) -> Herd {
    let (mut herd, cluster) = (Herd::prepare(""), Fake::start(OneNode { kubelet, system }));
    fs::remove_file(herd.path("nodeherd.toml")).unwrap();
    let kubeconfig = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": cluster.url}}]});
    fs::write(herd.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    let paths = [("HOME", ""), ("PATH", "bin"), ("KUBECONFIG", "kubeconfig")];
    herd.environment = paths.map(|(name, path)| (name.into(), herd.path(path).display().to_string())).into();
    herd
}

fn load(herd: &Herd) -> nodeherd::internals::config::Config {
    nodeherd::internals::config::Config::load(&herd.path("nodeherd.toml")).unwrap()
}

#[test]
fn init_tells_how_the_cluster_was_made() {
    for (kubelet, joining) in [
        ("v1.34.3", "method: Kubeadm, endpoint: None"),
        ("v1.34.3+k3s1", r#"method: K3s, endpoint: Some("10.0.0.10:6443")"#),
        ("v1.34.3+rke2r1", r#"method: Rke2, endpoint: Some("10.0.0.10:9345")"#),
    ] {
        let herd = beside(kubelet, "Debian GNU/Linux 12");
        herd.cli("init", "").unwrap();
        assert!(format!("{:?}", load(&herd).cluster).contains(joining), "{kubelet}");
    }

    let (herd, fake) = (beside("v1.34.3", "Talos (v1.12.6)"), Fake::start(Pve::new(&["pve1"])));
    assert!(herd.cli("init", "").unwrap_err().contains("talosctl -n WORKER get machineconfig"));
    fs::write(herd.path("worker.yaml"), "machine: {type: worker}").unwrap();
    herd.cli(&format!("init --proxmox {}", fake.url), proxmox::TOKEN).unwrap();
    let catalog = load(&herd).catalog;
    assert!(
        catalog.join_method == nodeherd::internals::model::JoinMethod::Talos
            && catalog.zones[&"proxmox".into()].image.as_deref() == Some("talos-1.12.6")
    );
}

/// They keep what they are told in the files `roles` and `acl`, and refuse to add a thing twice.
const PROXMOX_TOOLS: &str = r#"
once() { [ ! -e "made-$1" ] && touch "made-$1"; }
pvesm() {
  case $1$2 in
    status--content) printf '%s\n' 'Name Type Status Total Used Available %' 'tank zfspool inactive 0 0 9999 0' \
      'small dir active 9 0 9 0' 'local-lvm lvmthin active 100 0 100 0' ;;
    status--storage) [ -e made-storage ] ;;
    add*) once storage && echo "$3 $7" >storage ;;
  esac
}
pveum() {
  case $1$2$3 in
    roleadd*) once "$3" && echo "$3 $5" >>roles ;;
    rolemodify*) ;;
    aclmodify*) echo "$3 $7 ${*:8}" >>acl ;;
    usertokenadd) echo '{"full-tokenid":"nodeherd@pve!'"$5"'","info":{"privsep":"0"},"value":"0f0e0d0c-0b0a-4908-8706-050403020100"}' ;;
    *) once "$1" ;;
  esac
}
find() { command find . "${@:2}"; }
export -f once pvesm pveum find
"#;

#[test]
fn the_pasted_commands_make_a_token_that_doctor_finds_enough() {
    let (herd, fake) = (beside("v1.34.3", "Debian"), Fake::start(Pve::new(&["pve1", "pve2"])));
    let init = format!("init --proxmox {}/#v1:0:18", fake.url);
    let said = herd.cli(&init, "").unwrap_err();
    assert!(!herd.path("nodeherd.toml").exists());
    let commands = &said[said.find("bash -e").unwrap()..said.find("\nEND\n").unwrap() + 5];
    let certificate = rcgen::generate_simple_self_signed(["pve1".into()]).unwrap().cert;
    fs::write(herd.path("pve-ssl.pem"), certificate.pem()).unwrap();
    let paste = || {
        let output = Command::new("bash")
            .args(["-c", &format!("{PROXMOX_TOOLS}{commands}")])
            .current_dir(&herd.dir)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let printed = [paste(), paste()][1].clone();
    assert!(printed.trim().ends_with(&files::sha256(certificate.der()).to_uppercase()), "{printed}");

    let read = |name| fs::read_to_string(herd.path(name)).unwrap();
    {
        let state = &mut *fake.state();
        state.grants.clear();
        for entry in read("acl").lines().map(|line| line.split_whitespace().collect::<Vec<_>>()) {
            assert_eq!(entry[0] == "/", entry[2..] == ["--propagate", "0"]);
            let privileges = read("roles")
                .lines()
                .find_map(|line| Some(line.strip_prefix(&format!("{} ", entry[1]))?.to_owned()));
            state
                .grants
                .extend(privileges.unwrap().split(' ').map(|privilege| (entry[0].into(), privilege.into())));
        }
        let storage = read("storage");
        let (name, content) = storage.trim().split_once(' ').unwrap();
        (state.files, state.pool) = ((name.into(), content.into()), "nodeherd".into());
    }
    assert!(herd.cli(&init, "nodeherd@pve!main=wrong\n").unwrap_err().contains("does not accept the token"));
    let printed = regex::Regex::new(r"!t\d+=").unwrap().replace(&printed, "!main=").into_owned();
    let said = herd.cli(&init, &printed).unwrap();
    for seen in [
        "pve1 (8 GiB free), pve2",
        "local-lvm (99 GiB free, used), tank (899 GiB free)",
        "vmbr1 (used), vmbr0",
    ] {
        assert!(said.contains(seen), "{said}");
    }
    assert!(![said, read("nodeherd.toml")].concat().contains(&proxmox::TOKEN[20..]));
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&fs::metadata(herd.path("proxmox-token")).unwrap()) & 0o77,
        0
    );

    // An image of its own keeps `doctor` on this host.
    fs::write(herd.path("a.qcow2"), files::image(1, 4096)).unwrap();
    let own = "[images.'ubuntu-24.04']\nurl = 'a.qcow2'\nchecksums = 'none'\n";
    fs::write(herd.path("nodeherd.toml"), read("nodeherd.toml") + own).unwrap();
    let report = || herd.cli("doctor", "").unwrap_err();
    assert!(
        !report().contains("FAIL  zone") && report().contains("ok    zone proxmox image"),
        "{}",
        report()
    );
    fake.state().files.1 = "iso".into();
    assert!(report().contains("pvesm set nodeherd --content iso,import"), "{}", report());
    (fake.state().release) = proxmox::Release::Early8;
    assert!(report().contains("Proxmox 8.1.4 takes no uploaded disk image"), "{}", report());
}

#[test]
fn beside_its_configuration_the_command_line_finds_the_first_token() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.environment.clear();
    herd.run();
    assert!(
        herd.cli("get groups", "").unwrap_err().contains("set NODEHERD_TOKEN"),
        "the file names another port"
    );
    let config = fs::read_to_string(herd.path("nodeherd.toml")).unwrap();
    fs::write(herd.path("nodeherd.toml"), config.replace("127.0.0.1:0", &herd.url[7..])).unwrap();
    herd.cli("get groups", "").unwrap();
}
