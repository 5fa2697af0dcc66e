//! Feeds parsers seeded damage to valid input. They may refuse it, but must not panic.

use std::path::Path;

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{self, RngSeed, TestRunner},
};

use crate::{
    autoscale::read_manifests,
    bootstrap::Bootstrap,
    config::Config,
    model::{CloudConfig, Definition, Installation, ProviderKind, check_provider_id},
};

const SPLICES: [&str; 30] = [
    "",
    "\n",
    "\r\n",
    " ",
    "\t",
    "\0",
    "\u{feff}",
    "é",
    "🐑",
    "-",
    "-1",
    "0",
    "1e999",
    "18446744073709551616",
    "99999999999y",
    "\"",
    "'",
    "[",
    "{",
    "}",
    ",",
    ":",
    "%",
    "&a ",
    "*a",
    "<<: ",
    "!!",
    "---\n",
    "null",
    "<",
];

/// The sample, with up to three short stretches replaced by one of [`SPLICES`] or by another stretch of itself.
fn damaged(sample: &str) -> impl Strategy<Value = String> {
    let stretch = || (any::<Index>(), 0..8usize);
    let damage = (stretch(), prop::option::weighted(0.8, select(&SPLICES)), stretch());
    prop::collection::vec(damage, 1..4).prop_map(|damages| {
        damages.into_iter().fold(sample.to_owned(), |mut text, (hole, splice, source)| {
            let [hole, source] = [hole, source].map(|(start, length)| {
                let start = start.index(text.len() + 1);
                text.floor_char_boundary(start)..text.floor_char_boundary(start + length)
            });
            let splice = splice.unwrap_or(&text[source]).to_owned();
            text.replace_range(hole, &splice);
            text
        })
    })
}

/// `PROPTEST_CASES` runs more.
pub fn fuzz<T>(sample: &str, parse: impl Fn(&str) -> T) {
    let config =
        test_runner::Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() };
    let survives = |text: String| {
        parse(&text);
        Ok(())
    };
    TestRunner::new(test_runner::Config { cases: config.cases * 2, ..config })
        .run(&damaged(sample), survives)
        .unwrap();
}

const CONFIG: &str = "history = '7d'
[cluster]
join = 'k3s'
endpoint = 'https://a:1'
[timeouts]
launch = '10m'
[machine_types]
small = { cpus = 1, memory = '1.5Gi', disk = '4G', allocatable = { cpu = '900m' } }
[zones.a]
provider = 'sim'
addresses = { range = '10.0.0.2-10.0.0.9', prefix = 24, gateway = '10.0.0.1' }
";

#[test]
fn configurations_and_definitions() {
    let catalog = Config::parse(CONFIG, Path::new("/none")).unwrap().catalog;
    fuzz(CONFIG, |text| Config::parse(text, Path::new("/none")));
    let definition = r#"{name: a, machineType: small, zones: [a], minSize: 1, maxSize: 4, maxSurge: 25%, placement: spread,
        labels: {a.b/c: d}, taints: [{key: a, effect: NoSchedule}], kubernetesVersion: '1.34.1', repair: {after: 10m}}"#;
    let read = |text: &str| {
        serde_saphyr::from_str(text).ok().and_then(|body| Definition::read(body, &catalog, None).ok())
    };
    assert!(read(definition).is_some());
    fuzz(definition, read);
}

#[test]
fn cloud_init_comes_back_as_it_went() {
    fuzz(
        "#cloud-config\nruncmd: &a [[echo, 'no', 0755], \"a: b\"]\nbootcmd: *a\nusers:\n- name: x\n",
        |text| {
            if let Ok(config) = CloudConfig::parse(text) {
                assert_eq!(
                    CloudConfig::parse(&config.to_user_data()).map(|again| again.as_json()),
                    Ok(config.as_json())
                );
            }
        },
    );
}

#[test]
fn guest_logs_and_provider_ids() {
    let bootstrap = Bootstrap::new(Installation::new("bcdfgh".into(), [7; 32]), Default::default());
    let log = "nodeherd-step: Preflight\n\x1b[1m[ERROR CRI]: é token=abc\nnodeherd: the kubelet keeps exiting\nnodeherd-failed: exit=1\n";
    fuzz(log, |text| bootstrap.read_log(&"vm".into(), text));
    fuzz("sim://web/object?type=node&name=web-1", |text| check_provider_id(text, &[ProviderKind::Sim]));
}

#[test]
fn workloads() {
    let manifest = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a}\nspec:\n  replicas: 3\n  selector: {matchLabels: {a: b}}\n  template:\n    spec:\n      \
        containers: [{name: a, resources: {requests: {cpu: 500m, memory: 1.5Gi}, limits: {a.b/c: 1e3}}}]\n";
    assert!(read_manifests(manifest.as_bytes(), "default").is_ok());
    fuzz(manifest, |text| read_manifests(text.as_bytes(), "default"));
}
