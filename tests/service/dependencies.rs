use std::process::Command;

use crate::support::*;

const ALLOWED: [&str; 12] = [
    "Apache-2.0",
    "MIT",
    "MIT-0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "Zlib",
    "Unicode-3.0",
    "CC0-1.0",
    "BSL-1.0",
    "CDLA-Permissive-2.0",
    "0BSD",
];

fn output(program: &str, words: &str) -> String {
    let output = Command::new(program).args(words.split(' ')).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_crate_in_the_binary_has_a_permissive_licence() {
    let tree = output(
        env!("CARGO"),
        "tree --locked --edges normal,no-proc-macro --prefix none --no-dedupe --format {l}|{p}",
    );
    let crates: std::collections::BTreeSet<_> =
        tree.lines().filter_map(|line| line.split_once('|')).collect();
    let is_allowed = |licence: &str| {
        let expression = spdx::Expression::parse_mode(licence, spdx::ParseMode::LAX);
        expression.is_ok_and(|expression| {
            expression.evaluate(|term| term.license.id().is_some_and(|id| ALLOWED.contains(&id.name)))
        })
    };
    assert!(crates.len() > 100 && !is_allowed("MIT AND GPL-3.0-only"));
    assert_eq!(crates.iter().filter(|(licence, _)| !is_allowed(licence)).collect::<Vec<_>>(), [&("", ""); 0]);
}

#[test]
fn every_dependency_is_used() {
    let metadata: Value =
        serde_json::from_str(&output(env!("CARGO"), "metadata --no-deps --format-version 1")).unwrap();
    for dependency in metadata["packages"][0]["dependencies"].as_array().unwrap() {
        let places = match dependency["kind"].as_str() {
            Some("build") => "build.rs",
            Some(_) => "src tests benches",
            None => "src",
        };
        let name = name(dependency).replace('-', "_");
        // Only generated code names this one.
        if name != "tonic_prost" {
            output("grep", &format!(r#"-rqE --include=*.rs \b{name}(::|") {places}"#));
        }
    }
}
