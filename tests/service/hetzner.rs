//! The Hetzner provider against its fake.

use std::io::Read;

use base64::{Engine, engine::general_purpose::STANDARD};
use nodeherd::internals::{
    model::{FailureCode::*, *},
    provider::{Launch, Provider, hetzner::*},
};

use crate::support::{
    conformance::{self, INSTALLATION, launch},
    fake_api::Fake,
    hetzner::{Project, settings, zone},
    *,
};

fn open(fake: &Fake<Project>) -> Hetzner {
    Hetzner::new(INSTALLATION.into(), settings(&fake.url)).unwrap()
}

fn project() -> (Fake<Project>, Hetzner) {
    let fake = Fake::start(Project::default());
    let provider = open(&fake);
    (fake, provider)
}

#[tokio::test]
async fn it_conforms_through_lost_replies_and_throttling() {
    let (fake, provider) = project();
    ["POST /servers?", "POST /placement_groups", "GET /actions"]
        .iter()
        .for_each(|call| fake.lose_reply(call));
    ["POST /poweroff", "DELETE /servers"]
        .iter()
        .for_each(|call| fake.before(call, |project| project.throttled = 3));
    let trace = |name: &str| fake.state().named(name).map(|server| server.to_string());
    conformance::check(&provider, "debian-12", |name| _ = fake.state().plant(name, json!({})), trace).await;
    let other = Hetzner::new("hgfdcb".into(), settings(&fake.url)).unwrap();
    conformance::check_adoption(&provider, &other, "debian-12").await;
    assert!(fake.all_faults_struck());
}

#[tokio::test]
async fn a_server_gets_the_zones_settings_and_dictates_its_provider_id() {
    let (fake, provider) = project();
    let launch = Launch {
        user_data: format!("#cloud-config\n{}", "# filler\n".repeat(5000)),
        placement: Placement::Spread,
        ..launch("debian-12")
    };
    provider.launch(&launch).await.unwrap();
    let server = fake.state().named(launch.name.as_str()).unwrap();
    let request = &server["request"];
    assert_eq!(
        [&request["networks"], &request["firewalls"], &request["ssh_keys"]],
        [&json!([202]), &json!([{"firewall": 303}]), &json!(["admin"])]
    );
    assert!(request["placement_group"].is_u64() && request["public_net"]["enable_ipv4"] == false);
    let mut user_data = String::new();
    flate2::read::GzDecoder::new(&STANDARD.decode(text(&request["user_data"])).unwrap()[..])
        .read_to_string(&mut user_data)
        .unwrap();
    assert_eq!(user_data, launch.user_data);
    assert_eq!(open(&fake).dictated_id(&launch.name).await, Ok(Some(format!("hcloud://{}", server["id"]))));
    assert_eq!(
        provider.list().await.unwrap().machines[&launch.name].address,
        text(&server["private_net"][0]["ip"]).parse().ok()
    );

    provider.delete(&launch.name).await.unwrap();
    assert_eq!(fake.state().placement_groups.len(), 1, "only the project's marker stays");
}

#[tokio::test]
async fn each_refusal_has_its_code_and_leaves_nothing() {
    let faults: [(fn(&mut Project), _); 4] = [
        (|project| project.sold_out.push("fsn1"), SoldOut),
        (|project| project.quota = Some(0), QuotaExceeded),
        (|project| project.throttled = 5, RateLimited),
        (|project| project.action_fault = Some("placement_error"), SoldOut),
    ];
    for (fault, code) in faults {
        let ((fake, provider), launch) = (project(), launch("debian-12"));
        fake.before("POST /servers", fault);
        assert_eq!(provider.launch(&launch).await.unwrap_err().code, code);
        provider.delete(&launch.name).await.unwrap();
        assert!(fake.state().servers.is_empty());
    }
}

#[tokio::test]
async fn a_namesake_without_our_label_is_left_alone() {
    let ((fake, provider), launch) = (project(), launch("debian-12"));
    let name = launch.name.clone();
    fake.before("POST /servers", move |project| _ = project.plant(name.as_str(), json!({})));
    assert_eq!(provider.launch(&launch).await.unwrap_err().code, NameTaken);
    assert_eq!(provider.delete(&launch.name).await.unwrap_err().code, NameTaken);
    assert_eq!(fake.state().servers.len(), 1);
}

#[tokio::test]
async fn two_hundred_servers_stay_within_the_rate_limit_and_none_slips_between_pages() {
    let (fake, provider) = project();
    for _ in 0..200 {
        provider.launch(&launch("debian-12")).await.unwrap();
    }
    let launching = fake.count("");
    assert_eq!(provider.list().await.unwrap().machines.len(), 200);
    let hourly = (fake.count("") - launching) * 3600
        / nodeherd::internals::model::HETZNER_POLL_INTERVAL.as_secs() as usize;
    assert!(launching <= 900 && hourly <= 720, "{launching} to launch, and {hourly} an hour to watch");

    for provider in [provider, open(&fake)] {
        provider.diagnose(&Default::default()).await.unwrap();
        fake.before("GET location=fsn1 &page=2", |project| _ = project.servers.pop_first());
        let listed = provider.list().await.unwrap().machines;
        assert!(
            fake.all_faults_struck()
                && fake.state().servers.values().all(|server| listed.contains_key(&name(server).into()))
        );
    }
}

#[tokio::test]
async fn the_identity_tells_projects_apart_and_outlives_its_marker() {
    let ((fake, provider), (_, other)) = (project(), project());
    provider.launch(&launch("debian-12")).await.unwrap();
    let identity = provider.list().await.unwrap().identity;
    assert_ne!(other.list().await.unwrap().identity, identity);
    fake.state().placement_groups.clear();
    assert_eq!(open(&fake).list().await.unwrap().identity, identity);
}

#[test]
fn doctor_and_the_api_say_what_the_zone_cannot_do() {
    let fake = Fake::start(Project::default());
    let tables = format!(
        "[cluster]\nkubeconfig = 'kubeconfig'\n{}firewalls = ['nodes', 'typo']",
        zone("fsn1", &fake.url)
    );
    let mut herd = Herd::prepare(&tables);
    let retired = "retired = { cpus = 1, memory = '1Gi', disk = '4Gi', hetzner.server_type = 'cx22' }";
    std::fs::write(
        herd.path("nodeherd.toml"),
        std::fs::read_to_string(herd.path("nodeherd.toml")).unwrap() + retired,
    )
    .unwrap();
    let report = herd.cli("doctor", "").unwrap_err();
    assert!(
        report.contains("cx22 has not been sold in fsn1 since 2026-01-01") && !report.contains("cpx22"),
        "{report}"
    );
    assert!(
        report.contains("no `typo` among the project's firewalls")
            && report.contains("ok    zone fsn1 image"),
        "{report}"
    );

    let kubeconfig = json!({"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}], "clusters": [{"name": "c", "cluster": {"server": fake.url}}]});
    std::fs::write(herd.path("kubeconfig"), kubeconfig.to_string()).unwrap();
    herd.run();
    let definition = group(
        "web",
        json!({"zones": ["fsn1"], "machineType": "large", "warmPool": 1, "placement": "spread"}),
    );
    assert_eq!(
        herd.send("POST", "/node-groups", definition).faults(),
        ["maxSize Forbidden", "warmPool Forbidden", "machineType Invalid"]
    );
}

#[test]
fn an_api_that_takes_no_connection_is_reported_without_waiting_for_retries() {
    let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let herd = Herd::prepare(&format!(
        "[timeouts]\nprovider_call = '5s'\n[cluster]\nkubeconfig = 'none'\n[zones.a]\nprovider = 'hetzner'\n\
         url = 'http://127.0.0.1:{port}'\ntoken_env = 'HCLOUD_TOKEN'\nlocation = 'fsn1'\nimage = 'debian-12'\nnetwork = 'nodes'"
    ));
    let report = herd.cli("doctor", "").unwrap_err();
    assert!(report.contains("FAIL  zone a") && report.contains("refused"), "{report}");
}
