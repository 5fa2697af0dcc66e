//! Each stated limit, tried on a process that has little memory and processor time.

use crate::support::*;

fn capped(more: &str) -> Herd {
    let herd = Herd::simulated(more);
    herd.limit(&["--data=500000000", "--cpu=60"]);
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
fn cloud_init_may_not_swell_through_its_aliases() {
    let herd = capped("");
    let swollen = |times| format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(times));
    herd.create("fine", json!({"cloudInit": swollen(5)}));
    for times in [15, 90] {
        let reply = herd.send("POST", "/node-groups", group("web", json!({"cloudInit": swollen(times)})));
        assert_eq!(reply.faults(), ["cloudInit Invalid"]);
    }
}

#[test]
fn an_explain_takes_memory_in_proportion_to_its_manifest() {
    let herd = capped("");
    (0..20).for_each(|index| _ = herd.create(&format!("g{index}"), json!({})));
    let pod = |name: &str, resources: Value| json!({"kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [{"resources": resources}]}});
    let unknown: Value = (0..10_000).map(|index| (format!("k{index}"), 1)).collect();
    for name in ["x".repeat(100_000), "x".into()] {
        let reply = herd.send("POST", "/explain", pod(&name, unknown.clone()));
        assert!(reply.status == 422 && reply.text.len() < 100_000);
    }
    let amounts: Value = (0..1000).map(|index| (format!("a/r{index}"), 1)).collect();
    let range =
        json!({"kind": "LimitRange", "spec": {"limits": [{"type": "Container", "default": amounts}]}});
    let crowd = json!({"kind": "Pod", "spec": {"containers": vec![json!({}); 1000]}});
    assert_eq!(herd.send("POST", "/explain", json!([range, crowd])).status, 422);
    let mut choosy = pod("x", json!({}));
    choosy["spec"]["nodeSelector"] = json!({"a": "x".repeat(1 << 20)});
    let reply = herd.send("POST", "/explain", choosy);
    assert!(reply.status == 200 && reply.text.len() < 100_000);
    assert!(herd.memory_mib("VmHWM") < 200, "{} MiB", herd.memory_mib("VmHWM"));
}

#[test]
fn a_heavy_explain_holds_up_no_scale_down_and_ends_with_its_client() {
    let herd = Herd::simulated("");
    herd.create("idle", json!({"scaledBy": "pendingPods", "maxSize": 50_000, "scaleDown": {"after": "1s"}}));
    // Each pod needs a node of its own, and each workload tries the nodes of all before it.
    let workload = |index: usize| {
        let spec = json!({"containers": [{"ports": [{"containerPort": 80, "hostPort": 80}]}]});
        json!({"kind": "Deployment", "spec": {"replicas": 49, "template": {"metadata": {"labels": {"app": format!("a{index}")}}, "spec": spec}}})
    };
    let mut apart = workload(0);
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {}});
    apart["spec"]["template"]["spec"]["affinity"] =
        json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": vec![term; 200]}});
    let manifest = json!((1..1000).map(workload).chain([apart]).collect::<Vec<_>>()).to_string();
    let clients: Vec<_> = (0..12).map(|_| herd.begin("POST", "/explain", &manifest)).collect();
    herd.resize("idle", 1);
    until("a scale-down", || herd.has_event("ScaledDown"));
    let last = clients.last().unwrap();
    last.set_nonblocking(true).unwrap();
    assert!(last.peek(&mut [0]).is_err(), "the explains should still be at work");

    drop(clients);
    let before = herd.processor_seconds();
    herd.send("POST", "/explain", workload(0)).ok();
    until("it to come to rest", || {
        let busy = herd.processor_seconds();
        std::thread::sleep(std::time::Duration::from_millis(500));
        herd.processor_seconds() - busy < 0.05
    });
    assert!(herd.processor_seconds() - before < 5.0, "it worked on for nobody");
}

#[test]
fn a_flood_of_alerts_lets_other_changes_through() {
    let herd = capped("");
    ["web", "other"].iter().for_each(|name| _ = herd.create(name, json!({})));
    let alert = |index: usize| {
        json!({"status": "firing", "labels": {"node_group": "web", "n": index.to_string()},
        "annotations": {"scale": "0"}, "startsAt": "2026-01-01T00:00:00Z"})
    };
    let hook = |alerts: Vec<Value>| {
        herd.anonymous("POST", "/hooks/alertmanager")
            .bearer_auth(TOKEN)
            .json(&json!({"alerts": alerts}))
            .reply()
    };
    std::thread::scope(|scope| {
        let flood = scope.spawn(|| hook((0..2000).map(alert).collect()).ok());
        until("its first alerts to act", || !herd.list("/events?group=web&limit=2")[1..].is_empty());
        herd.resize("other", 1);
        assert_eq!(flood.join().unwrap()["results"].as_array().unwrap().len(), 2000);
    });
    assert!(
        herd.events("Resized")[0]["id"].as_i64() < herd.list("/events?group=web&limit=1")[0]["id"].as_i64()
    );
    assert_eq!(hook(vec![json!({}); 10_001]).faults(), ["alerts Invalid"]);

    let mut huge = alert(0);
    huge["labels"]["node_group"] = "x".repeat(1_000_000).into();
    assert!(hook(vec![huge]).text.len() < 2000 && herd.page("/webhooks").len() < 100_000);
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
fn a_hostile_guest_reaches_only_its_own_progress_over_tls_on_sqlite() {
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
        let store =
            nodeherd::internals::store::Store::open_read_only(&herd.path("data/nodeherd.db")).await.unwrap();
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
