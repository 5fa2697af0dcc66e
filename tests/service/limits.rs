//! Each stated limit, tried on a process that has little memory and processor time.

use std::process::Command;

use crate::support::*;

fn capped(more: &str) -> Herd {
    let herd = Herd::simulated(more);
    assert!(
        Command::new("prlimit")
            .args(["--data=500000000", "--cpu=60", "--pid", &herd.pid().to_string()])
            .status()
            .unwrap()
            .success()
    );
    herd
}

#[test]
fn huge_deep_and_exploding_documents_are_refused() {
    let herd = capped("");
    let levels: String = (1..30)
        .map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(9)))
        .collect();
    let aliases = format!("a0: &a0 [x]\n{levels}");
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(30_000));
    for yaml in [aliases, long_aliases, "[".repeat(100_000), format!("a:\n{}x", "- ".repeat(50_000))] {
        assert_eq!(
            herd.send("POST", "/node-groups", group("web", json!({"cloudInit": yaml}))).faults(),
            ["cloudInit Invalid"]
        );
        herd.request("POST", "/explain").body(yaml.clone()).reply().problem(400, "Malformed");
        assert!(herd.cli("apply -f -", &yaml).unwrap_err().len() < 2000);
    }
    herd.request("POST", "/node-groups").body("{\"a\":".repeat(100_000)).reply().problem(400, "Malformed");
    for (path, limit) in [("/node-groups", 1 << 20), ("/explain", 8 << 20)] {
        herd.request("POST", path).body(" ".repeat(limit + 1)).reply().problem(413, "TooLarge");
    }
    assert!(herd.memory_mib("VmHWM") < 300, "{} MiB", herd.memory_mib("VmHWM"));
}

#[test]
fn streams_are_limited_and_their_slots_come_back() {
    let herd = capped("");
    let open = || herd.request("GET", "/events/stream").send().unwrap();
    let streams: Vec<_> = (0..256).map(|_| open()).collect();
    assert!(streams.iter().all(|stream| stream.status() == 200));
    assert_eq!(
        [open().status(), herd.anonymous("GET", "/live").bearer_auth(TOKEN).send().unwrap().status()],
        [429, 429]
    );
    herd.create("web", json!({"minSize": 1}));
    drop(streams);
    until("a free slot", || open().status() == 200);
}

#[test]
fn guessing_is_stopped_without_locking_out_generated_tokens() {
    let herd = capped("");
    let viewer = herd.token("viewer");
    let status = |token: &str| herd.request_as(token, "GET", "/zones").reply().status;
    assert!((0..50).all(|_| status("one-stale-token") == 401));
    assert!(
        (0..19)
            .all(|guess| herd.anonymous("POST", "/sign-in").form(&[("token", guess)]).reply().status == 401)
    );
    assert_eq!(["another", TOKEN, &viewer].map(status), [429, 429, 200]);
    assert_eq!(herd.anonymous("POST", "/sign-in").form(&[("token", TOKEN)]).reply().status, 429);
    let link = || herd.request_as(&viewer, "POST", "/sign-in-links").reply().status;
    assert_eq!((0..1001).map(|_| link()).position(|status| status == 429), Some(1000));
}

#[test]
fn a_hostile_guest_reaches_only_its_own_progress_over_tls() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let guest = format!(
        "[guest]\nlisten = '127.0.0.1:{port}'\ntls = {{ cert_file = 'cert.pem', key_file = 'key.pem' }}"
    );
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}{guest}", sim_zone("a", "boot_time = '1h'")));
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    std::fs::write(herd.path("cert.pem"), pair.cert.pem()).unwrap();
    std::fs::write(herd.path("key.pem"), pair.signing_key.serialize_pem()).unwrap();
    herd.run();
    herd.create("web", json!({"minSize": 2}));
    let vms =
        names(&eventually("two VMs", || Some(herd.list("/vms?phase=Booting")).filter(|vms| vms.len() == 2)));
    let installation = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = nodeherd::store::Store::open_read_only(&herd.path("data/nodeherd.db")).await.unwrap();
        store.read().await.unwrap().installation().await.unwrap().unwrap()
    });
    let secret = installation.guest_secret(&vms[0].as_str().into());
    let client =
        client().tls_certs_only([reqwest::Certificate::from_der(pair.cert.der()).unwrap()]).build().unwrap();
    let post = |path: &str, log: String| {
        client.post(format!("https://127.0.0.1:{port}{path}")).bearer_auth(&secret).body(log).reply().status
    };
    let [own, other] = [0, 1].map(|index| format!("/progress/{}", vms[index]));

    assert_eq!(
        [other.as_str(), "/api/v1/node-groups", "/metrics"].map(|path| post(path, String::new())),
        [401, 404, 404]
    );
    herd.request_as(&secret, "GET", &format!("/vms/{}", vms[0])).reply().problem(401, "Unauthorized");
    assert_eq!(post(&own, "x".repeat(128 * 1024 + 1)), 413);
    assert_eq!(post(&own, "<script>nodeherd-step: NodeReady\n".repeat(3900)), 204);
    assert!(herd.request("GET", &format!("/vms/{}/log", vms[0])).reply().text.len() <= 64 * 1024);
    assert!(
        herd.vm(&vms[0])["phase"] == "Booting"
            && !herd.page(&format!("/vms/{}", vms[0])).contains("<script>nodeherd")
    );
}
