use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::blocking::RequestBuilder;

use crate::support::*;

fn hook(herd: &Herd, name: &str, body: &Value) -> RequestBuilder {
    herd.anonymous("POST", &format!("/hooks/{name}")).json(body)
}

fn outcomes(request: RequestBuilder) -> Vec<String> {
    request.reply().ok()["results"]
        .as_array()
        .unwrap()
        .iter()
        .map(|result| text(&result["outcome"]))
        .collect()
}

fn alert(name: &str, group: &str, annotations: Value) -> Value {
    json!({"status": "firing", "labels": {"alertname": name, "node_group": group}, "annotations": annotations,
           "startsAt": "2026-03-01T11:00:00+01:00", "endsAt": "0001-01-01T00:00:00Z", "fingerprint": "7be0c1d2a3f49586", "values": null})
}

#[test]
fn fifty_copies_of_one_delivery_cause_one_change() {
    let herd = Herd::simulated("");
    herd.create("web", json!({}));
    let bodies = [
        ("scale", json!({"group": "web", "delta": 1})),
        ("alertmanager", json!({"alerts": [alert("Deep", "web", json!({"scale": "+2"}))]})),
    ];
    for (name, body) in &bodies {
        let send = || {
            outcomes(hook(&herd, name, body).bearer_auth(TOKEN).header("Idempotency-Key", "job-1")).remove(0)
        };
        let all: Vec<_> = std::thread::scope(|scope| {
            (0..50)
                .map(|_| scope.spawn(send))
                .collect::<Vec<_>>()
                .into_iter()
                .map(|thread| thread.join().unwrap())
                .collect()
        });
        assert_eq!(
            ["applied", "duplicate"].map(|wanted| all.iter().filter(|outcome| *outcome == wanted).count()),
            [1, 49]
        );
    }
    assert_eq!(herd.target("web"), 3);
}

#[test]
fn one_bad_alert_spoils_no_other() {
    let herd = Herd::simulated("[policy]\nmax_nodes = 6");
    herd.create("web", json!({"maxSize": 4}));
    herd.create("batch", json!({}));
    herd.create("auto", json!({"scaledBy": "clusterAutoscaler"}));
    herd.create("private", json!({}));
    let token = herd
        .cli("token create alerts --role scaler --group web --group batch --group auto --group gone", "")
        .unwrap();
    let scale = |name, group, how| alert(name, group, json!({"scale": how}));
    let alerts = json!({"version": "1", "orgId": 1, "alerts": [
        42, scale("A", "web", "<b>lots</b>"), scale("B", "gone", "1"), scale("C", "auto", "1"), scale("D", "private", "1"),
        scale("DatasourceNoData", "web", "1"), scale("E", "web", "9"), scale("F", "batch", "+5"),
    ]});
    let said = outcomes(hook(&herd, "alertmanager", &alerts).basic_auth("grafana", Some(token.trim())));
    assert_eq!(
        said,
        ["ignored", "ignored", "ignored", "ignored", "ignored", "ignored", "clamped", "clamped"]
    );
    assert_eq!(["web", "batch", "auto", "private"].map(|group| herd.target(group)), [4, 2, 0, 0]);
    let page = herd.page("/webhooks");
    for why in [
        "maxSize is 4",
        "policy.max_nodes is 6",
        "has scaledBy: clusterAutoscaler",
        "token:alerts",
        "/hooks/scale",
    ] {
        assert!(page.contains(why), "{why}");
    }
    herd.request_as(token.trim(), "PUT", "/node-groups/private/size")
        .json(&json!({"size": 1}))
        .reply()
        .problem(403, "Forbidden");
    hook(&herd, "alertmanager", &alerts).bearer_auth(herd.token("viewer")).reply().problem(403, "Forbidden");
}

#[test]
fn a_scale_down_waits_out_the_cool_down_even_across_a_restart() {
    let mut herd = Herd::simulated("[webhooks]\ncooldown = '5s'");
    herd.create("web", json!({}));
    herd.create("overruled", json!({}));
    let send = |herd: &Herd, group, delta: i32| {
        outcomes(hook(herd, "scale", &json!({"group": group, "delta": delta})).bearer_auth(TOKEN)).remove(0)
    };
    assert_eq!([5, -1].map(|delta| send(&herd, "overruled", delta)), ["applied", "deferred"]);
    herd.resize("overruled", 5);
    assert_eq!([5, -1, -2].map(|delta| send(&herd, "web", delta)), ["applied", "deferred", "deferred"]);
    let due = time(&herd.get("/node-groups/web")["status"]["deferred"]["at"]);
    herd.kill();
    herd.run();
    until("the scale-down", || herd.target("web") == 2);
    let resized =
        herd.list("/events?group=web").into_iter().find(|event| event["reason"] == "Resized").unwrap();
    assert!(time(&resized["time"]) >= due && resized["actor"] == "token:NODEHERD_TOKEN");
    assert_eq!(herd.target("overruled"), 5);
}

#[test]
fn only_a_fresh_true_signature_changes_anything() {
    let key = [7u8; 32];
    let mut herd =
        Herd::prepare(&format!("{SIMULATED}{}[webhooks]\nsecret_files = ['secret']", sim_zone("a", "")));
    std::fs::write(herd.path("secret"), format!("whsec_{}\n", STANDARD.encode(key))).unwrap();
    herd.run();
    herd.create("web", json!({}));
    let signed = |key: &[u8], age: i64, body: &Value| {
        let sent = jiff::Timestamp::now().as_second() - age;
        let mac =
            Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(format!("msg_1.{sent}.{body}"));
        let signature = format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()));
        hook(&herd, "scale", body)
            .header("webhook-id", "msg_1")
            .header("webhook-timestamp", sent)
            .header("webhook-signature", signature)
    };
    let body = json!({"group": "web", "delta": 1});
    hook(&herd, "scale", &body).reply().problem(401, "Unauthorized");
    assert!(signed(&[8; 32], 0, &body).reply().problem(401, "Unauthorized").contains("webhook-signature"));
    assert!(signed(&key, 400, &body).reply().problem(401, "Unauthorized").contains("webhook-timestamp"));
    signed(&key, 0, &body).json(&json!({"group": "web", "delta": 9})).reply().problem(401, "Unauthorized");
    hook(&herd, "scale", &body)
        .bearer_auth(TOKEN)
        .body(format!("{body}{}", " ".repeat(1 << 20)))
        .reply()
        .problem(413, "TooLarge");
    assert_eq!((herd.target("web"), herd.log().matches("refused a webhook").count()), (0, 5));
    assert_eq!(outcomes(signed(&key, 0, &body)), ["applied"]);
    assert_eq!(outcomes(signed(&key, 1, &body).header("Idempotency-Key", "fresh")), ["duplicate"]);
    assert_eq!(herd.list("/events?actor=signed-webhook&limit=1")[0]["reason"], "Webhook");
}

#[test]
fn an_alert_that_grafana_drops_scales_nothing() {
    let herd = Herd::simulated("[webhooks]\ncooldown = '0s'");
    herd.create("web", json!({}));
    let send = |status: &str, reason: Option<&str>| {
        let mut alert = alert("QueueLong", "web", json!({"scale": "5", "scale_resolved": "0"}));
        json_patch::merge(
            &mut alert,
            &json!({"status": status, "annotations": {"grafana_state_reason": reason}}),
        );
        outcomes(hook(&herd, "alertmanager", &json!({"alerts": [alert]})).bearer_auth(TOKEN)).remove(0)
    };
    assert_eq!(send("firing", None), "applied");
    for reason in ["MissingSeries", "Updated", "Paused", "RuleDeleted", "NoData", "Error"] {
        assert_eq!((send("resolved", Some(reason)), herd.target("web")), ("ignored".into(), 5), "{reason}");
    }
    assert_eq!((send("resolved", None), herd.target("web")), ("applied".into(), 0));
}
