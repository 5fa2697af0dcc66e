use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::*;
use crate::model::{Bytes, MachineType, Revision, StepName};

fn bootstrap(settings: Settings) -> Bootstrap {
    Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), settings)
}

fn user_data(settings: Settings, group: &Definition, version: &str) -> Value {
    let mut vm = Vm::requested("web-bcdfgh-22222222".into(), group, jiff::Timestamp::UNIX_EPOCH);
    vm.zone = "a".into();
    vm.applied = vm.wanted_labels_and_taints(group).into();
    let machine = MachineType { cpus: 1, memory: Bytes(1), disk: Bytes(1), ..MachineType::default() };
    let build = Build {
        machine,
        image: None,
        image_build: None,
        kubernetes_version: version.parse().unwrap(),
        startup_taints: vec![],
        mounts: vec![],
        revision: Revision::default(),
    };
    let target = JoinTarget {
        endpoint: "10.0.0.1:6443".into(),
        ca_pins: vec!["sha256:00".into()],
        release: String::new(),
    };
    let text = bootstrap(settings).user_data(&vm, &build, group, &target).unwrap();
    CloudConfig::parse(&text).unwrap().as_json()
}

fn file(user_data: &Value, path: &str) -> String {
    let file = user_data["write_files"].as_array().unwrap().iter().find(|file| file["path"] == path).unwrap();
    String::from_utf8(STANDARD.decode(file["content"].as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn every_layer_of_cloud_init_arrives_in_order() {
    let layer = |name| format!("runcmd: [{name}]\nwrite_files: [{{path: /{name}}}]");
    let settings = Settings {
        cloud_init: CloudConfig::parse(&layer("base")).unwrap(),
        zones: [(
            "a".into(),
            ZoneSettings { cloud_init: CloudConfig::parse(&layer("zone")).unwrap(), ..Default::default() },
        )]
        .into(),
        ..Settings::default()
    };
    let data = user_data(
        settings,
        &Definition { cloud_init: Some(layer("group")), ..Definition::default() },
        "1.34",
    );
    assert_eq!(data["runcmd"], serde_json::json!(["base", "zone", "group"]));
    assert_eq!(data["write_files"][2]["path"], "/group");
    assert_eq!(file(&data, linux::JOIN_SCRIPT_PATH), include_str!("join.sh"));
}

#[test]
fn the_join_configuration_suits_the_kubeadm_that_reads_it() {
    let labels = [("node-role.kubernetes.io/worker".into(), String::new())].into();
    let group = Definition { labels, ..Definition::default() };
    let join = |version| -> Value {
        serde_json::from_str(&file(
            &user_data(Settings::default(), &group, version),
            "/etc/nodeherd/join.yaml",
        ))
        .unwrap()
    };
    let old = join("1.30");
    let new = join("1.31");
    assert_eq!(
        [&old["apiVersion"], &new["apiVersion"]],
        ["kubeadm.k8s.io/v1beta3", "kubeadm.k8s.io/v1beta4"]
    );
    assert!(old["nodeRegistration"]["kubeletExtraArgs"].is_object());
    assert!(new["nodeRegistration"]["kubeletExtraArgs"].is_array());
    assert!(!new.to_string().contains("node-role"), "a kubelet exits when it is given this label");
}

#[test]
fn a_shell_reads_any_value_back_unchanged() {
    let value = r#"a "b" 'c' $HOME `id` $(id) \n \"#;
    let script = format!("{}printf %s \"$NAME\"", assignments([("NAME", value)]));
    assert_eq!(
        std::process::Command::new("sh").args(["-c", &script]).output().unwrap().stdout,
        value.as_bytes()
    );
}

#[test]
fn each_known_cause_gets_its_code() {
    use crate::model::FailureCode::*;
    let identity = "error execution phase preflight: couldn't validate the identity of the API Server:";
    for (output, code) in [
        (format!("{identity} could not find a JWS signature in the cluster-info ConfigMap"), TokenNotSigned),
        (format!("{identity} cluster CA found in cluster-info ConfigMap is invalid: none of"), CaPinMismatch),
        (format!("{identity} x509: certificate has expired or is not yet valid"), ClockWrong),
        (format!("{identity} dial tcp 10.0.0.1:6443: connect: no route to host"), ApiServerUnreachable),
        ("[ERROR CRI]: container runtime is not running".into(), RuntimeNotRunning),
        ("[ERROR FileAvailable--etc-kubernetes-kubelet.conf]: it exists".into(), ImageAlreadyJoined),
        ("E: Unable to locate package kubeadm\nnodeherd: installing packages failed".into(), PackagesFailed),
        ("something new".into(), JoinFailed),
    ] {
        let log = format!("login: nodeherd-step: Preflight\r\n{output}\nnodeherd-failed: exit=3\n");
        let failure = bootstrap(Settings::default()).read_log(&"vm".into(), &log).failure.unwrap();
        assert_eq!(
            (failure.code, failure.step, failure.exit_code),
            (code, Some(StepName::Preflight), Some(3))
        );
        assert!(failure.message.contains(output.lines().next().unwrap()), "{}", failure.message);
    }
}

#[test]
fn a_log_loses_a_proxys_credentials_however_they_are_spelt() {
    for (scheme, login) in [("", "me:pw1"), ("http://", "me:pa/ss"), ("http://", "me:p@ss")] {
        let proxy = format!("{scheme}{login}@proxy:3128");
        let env = [("HTTPS_PROXY".into(), proxy.clone())].into();
        let log = bootstrap(Settings { env, ..Settings::default() }).read_log(&"vm".into(), &proxy).log;
        assert_eq!(log, format!("{scheme}[redacted]@proxy:3128"));
    }
}

#[test]
fn a_log_loses_its_secrets() {
    let bootstrap = bootstrap(Settings::default());
    let vm = VmName::from("vm");
    let token = bootstrap.installation.join_token(&vm).secret;
    let guest = bootstrap.installation.guest_secret(&vm);
    let log = format!(
        "{token} {guest} abcdef.0123456789abcdef http://me:hunter2@proxy \x1b[1mpassword=hunter2\x1b[0m"
    );
    let expected = "[redacted] [redacted] abcdef.[redacted] http://[redacted]@proxy password=[redacted]";
    assert_eq!(bootstrap.read_log(&vm, &log).log, expected);
}

#[test]
fn a_guests_secret_is_only_its_own() {
    let bootstrap = bootstrap(Settings::default());
    let secret = bootstrap.installation.guest_secret(&"one".into());
    assert!(
        bootstrap.is_guest_secret(&"one".into(), &secret)
            && !bootstrap.is_guest_secret(&"two".into(), &secret)
    );
}

#[test]
fn a_guests_log_keeps_no_terminal_control() {
    assert_eq!(redact::redact("a\u{1b}[2Jb\u{9b}2Jc\u{9d}d\u{202e}e", &[]), "abcde");
}
