//! The machine configs for Talos, against the real `talosctl`.

use std::{fs, path::Path, process::Command};

use nodeherd::internals::{bootstrap::Bootstrap, config::Config, model::*};

use crate::support::*;

const VM: &str = "web-bcdfgh-22222222";
const TABLES: &str = "[cluster]\njoin = 'talos'\ntalos_config = 'worker.yaml'\n[zones.a]\nprovider = 'libvirt'\nimage = 'talos-1.12.6'\n";

fn talosctl(folder: &Path, words: &str) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/talosctl");
    let output = Command::new(script).args(words.split(' ')).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "talosctl {words}: {}", String::from_utf8_lossy(&output.stderr));
}

fn generated(more: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    talosctl(
        folder.path(),
        format!("gen config lab https://10.0.0.1:6443 --kubernetes-version 1.33.1 {more}").trim(),
    );
    folder
}

fn config(folder: &Path, more: &str) -> Result<Config, String> {
    Config::parse(&format!("{TABLES}{more}{MACHINE_TYPES}"), folder)
}

fn bootstrap(config: &Config) -> Bootstrap {
    Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), config.bootstrap.clone())
}

/// Writes it to `vm.yaml`, and gives its documents.
fn machine_config(folder: &Path, more: Value, version: &str) -> Vec<Value> {
    let config = config(folder, "").unwrap();
    let group = Definition::read(group("web", more), &config.catalog, None).unwrap();
    let mut vm = Vm::requested(VM.into(), &group, jiff::Timestamp::UNIX_EPOCH);
    vm.assign(&group, &"a".into(), &config.catalog);
    vm.applied = vm.wanted_labels_and_taints(&group).into();
    let build = Build {
        machine: MachineType::default(),
        image: None,
        image_build: None,
        kubernetes_version: version.parse().unwrap(),
        startup_taints: group.startup_taints.clone(),
        mounts: vec![],
        revision: Revision::default(),
    };
    vm.build = Some(build.clone().into());
    let target = JoinTarget { release: "v1.34.3".into(), ..JoinTarget::default() };
    let text = bootstrap(&config).user_data(&vm, &build, &group, &target).unwrap();
    fs::write(folder.join("vm.yaml"), &text).unwrap();
    text.split("---\n").map(|document| serde_json::from_str(document).unwrap()).collect()
}

fn busy_group() -> Value {
    json!({
        "labels": {"tier": "on", "node-role.kubernetes.io/worker": ""}, "kubeletArgs": {"max-pods": "42"},
        "taints": [{"key": "a", "value": "1", "effect": "NoSchedule"}], "startupTaints": [{"key": "b", "effect": "NoExecute"}],
    })
}

#[test]
fn talosctl_accepts_the_config_of_each_vm() {
    let own = r#"--config-patch {"machine":{"nodeLabels":{"tier":"old","rack":"1"},"kubelet":{"extraArgs":{"node-labels":"x=y"},"extraConfig":{"maxPods":200}}}}"#;
    for flags in ["", "--talos-version v1.9", "--talos-version v1.11 --with-kubespan", own] {
        let folder = generated(flags);
        for (group, version, tag) in [
            (json!({}), "1.34", "v1.34.3"),
            (busy_group(), "1.33", "v1.33.1"),
            (busy_group(), "1.33.5", "v1.33.5"),
        ] {
            let is_busy = group != json!({});
            let documents = machine_config(folder.path(), group, version);
            talosctl(folder.path(), "validate --strict --mode cloud --config vm.yaml");
            let (machine, all) = (&documents[0]["machine"], json!(documents).to_string());
            let kubelet = &machine["kubelet"];
            assert!(
                all.contains(&format!(r#""hostname":"{VM}""#)) && text(&kubelet["image"]).ends_with(tag),
                "{kubelet}"
            );
            assert_eq!(
                kubelet["extraArgs"]["provider-id"],
                format!("libvirt://web/object?type=node&name={VM}")
            );
            let labels = text(&kubelet["extraArgs"]["node-labels"]);
            assert!(labels.contains("nodeherd.io/group=web") && !labels.contains("node-role"), "{labels}");
            if is_busy {
                let taints = json!([{"key": "a", "value": "1", "effect": "NoSchedule"}, {"key": "b", "effect": "NoExecute"}]);
                assert_eq!(
                    (&kubelet["extraConfig"]["registerWithTaints"], &kubelet["extraArgs"]["max-pods"]),
                    (&taints, &json!("42"))
                );
            }
            if is_busy && flags == own {
                assert_eq!(
                    (&machine["nodeLabels"], &kubelet["extraConfig"]["maxPods"]),
                    (&json!({"rack": "1"}), &json!(200))
                );
                assert!(labels.starts_with("x=y,"));
            }
        }
    }
}

/// No `talosctl` of that version is at hand, so only the shape is checked.
#[test]
fn the_documents_of_talos_1_14_are_edited_in_place_of_the_old_fields() {
    let folder = tempfile::tempdir().unwrap();
    let worker = "kind: KubeletConfig\nimage: mirror:5000/kubelet:v1.33.1-slim\n---\nmachine: {type: worker}\n---\n\
                  kind: KubeNodeConfig\nlabels: {tier: old, rack: 'on'}\n";
    fs::write(folder.path().join("worker.yaml"), worker).unwrap();
    let documents = machine_config(folder.path(), busy_group(), "1.34");
    assert_eq!(documents[0]["machine"], json!({"type": "worker", "network": {"hostname": VM}}));
    assert_eq!(documents[1]["image"], "mirror:5000/kubelet:v1.34.3-slim");
    assert_eq!(
        (&documents[1]["config"]["registerWithTaints"][0]["key"], &documents[2]["labels"]),
        (&json!("a"), &json!({"rack": "on"}))
    );
}

#[test]
fn the_file_is_read_as_people_save_it_and_what_talos_cannot_do_is_refused() {
    let folder = generated("");
    let (folder, file) = (folder.path(), folder.path().join("worker.yaml"));
    let (worker, plain) = (fs::read_to_string(&file).unwrap(), machine_config(folder, json!({}), "1.34"));
    let resource = json!({"node": "10.0.0.5", "metadata": {"id": "v1alpha1"}, "spec": worker}).to_string();
    for saved in
        [format!("\u{feff}{}", worker.replace('\n', "\r\n")), format!("---\n{worker}\n---\n"), resource]
    {
        fs::write(&file, saved).unwrap();
        assert_eq!(machine_config(folder, json!({}), "1.34"), plain);
    }

    let talos = config(folder, "").unwrap();
    let faults =
        Definition::read(group("web", json!({"warmPool": 1, "cloudInit": "{}"})), &talos.catalog, None)
            .unwrap_err();
    assert_eq!(faults.0.iter().map(|fault| &*fault.field).collect::<Vec<_>>(), ["cloudInit", "warmPool"]);
    assert!(
        config(folder, "[bootstrap]\npre_join = 'true'")
            .err()
            .unwrap()
            .contains("bootstrap.pre_join: Talos has neither")
    );
    let ubuntu =
        Config::parse(&format!("{}{MACHINE_TYPES}", TABLES.replace("talos-1.12.6", "ubuntu-24.04")), folder);
    assert!(ubuntu.err().unwrap().contains("zones.a.image: ubuntu-24.04 is not Talos"));
    for (content, fault) in [
        (fs::read_to_string(folder.join("controlplane.yaml")).unwrap(), "is not a worker's"),
        (fs::read_to_string(folder.join("talosconfig")).unwrap(), "is not a Talos machine config"),
        (
            format!("{worker}---\nkind: LinkConfig\naddresses: [{{address: 10.0.0.5/24}}]"),
            "has a static address",
        ),
    ] {
        fs::write(&file, content).unwrap();
        assert!(config(folder, "").err().unwrap().contains(fault), "{fault}");
    }
}

#[test]
fn the_console_shows_the_steps_and_no_secret() {
    let folder = generated("");
    let secret = text(&machine_config(folder.path(), json!({}), "1.34")[0]["cluster"]["secret"]);
    let read = |console: &str| bootstrap(&config(folder.path(), "").unwrap()).read_log(&VM.into(), console);
    let report = read(&format!(
        "[ 5.1] [talos] service[kubelet](Preparing): Running pre state {secret}\r\n\
         [ 9.0] [talos] service[kubelet](Running): Started task kubelet (PID 2) for container kubelet\r\n"
    ));
    assert_eq!((report.steps, report.failure), (vec![StepName::Packages, StepName::KubeletStart], None));
    assert!(!report.log.contains(&secret));
    assert!(
        read("[talos] entering maintenance service").failure.unwrap().message.contains("maintenance mode")
    );
}
