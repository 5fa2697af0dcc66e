use crate::support::*;

fn doctor(herd: &Herd, args: &[&str]) -> (bool, String) {
    let output = herd.command(&[&["doctor"], args].concat()).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn a_trial_launch_reports_each_step_beside_a_running_service() {
    let addresses = "addresses = { range = '10.0.0.2-10.0.0.3', prefix = 24, gateway = '10.0.0.1' }";
    let herd =
        Herd::start(&format!("{SIMULATED}{}{}", sim_zone("a", addresses), sim_zone("bad", "fail = 'join'")));
    let (passed, report) = doctor(&herd, &["--launch", "a"]);
    assert!(
        passed
            && ["Launch", "NodeReady", "Stop", "Start", "Delete"]
                .iter()
                .all(|step| report.contains(&format!("ok    {step}"))),
        "{report}"
    );
    let (passed, report) = doctor(&herd, &["--launch", "bad"]);
    assert!(
        !passed && report.contains("step KubeletStart: KubeletExited") && report.contains("What to do"),
        "{report}"
    );
    for zone in ["a", "bad"] {
        assert_eq!(
            std::fs::read_dir(herd.path(&format!("data/doctor/sim/{zone}"))).unwrap().count(),
            1,
            "only its identity"
        );
    }

    herd.create("web", json!({"minSize": 2}));
    herd.settled("web", 2);
    assert!(doctor(&herd, &["--launch", "a"]).1.contains("a VM has it"));
}
