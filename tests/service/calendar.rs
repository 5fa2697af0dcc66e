//! Schedules, expiry and `disruption` with the real service, on the wall clock.

use std::time::Duration;

use jiff::Timestamp;
use nodeherd::internals::grpc::wire::{NodeGroupsResponse, Nothing};

use crate::support::{autoscaler::*, *};

fn always(min_size: u32) -> Value {
    json!({"schedules": [{"name": "always", "cron": "0 * * * *", "for": "2h", "minSize": min_size}]})
}

/// Its next start is half a day away.
fn closed() -> Value {
    json!([{"cron": (Timestamp::now() + Duration::from_hours(12)).strftime("0 %H * * *").to_string(), "for": "1h"}])
}

#[test]
fn nodes_are_ready_at_the_start_and_gone_after_the_end() {
    let mut herd = Herd::start(&format!("{SIMULATED}{}", sim_zone("a", "boot_time = '2s'")));
    herd.create("office", json!({"minSize": 1}));
    let own = names(&herd.settled("office", 1));
    let start = Timestamp::from_second((Timestamp::now().as_second() + 20) / 60 * 60 + 60).unwrap();
    let cron = start.in_tz("Asia/Kathmandu").unwrap().strftime("%M %H * * *").to_string();
    let schedule =
        json!({"name": "day", "cron": cron, "for": "6s", "timeZone": "Asia/Kathmandu", "minSize": 4});
    assert_eq!(herd.patch("office", json!({"schedules": [schedule]}))["status"]["targetSize"], 1);
    assert!(herd.settled("office", 4).iter().all(|vm| time(&vm["phaseSince"]) <= start));
    herd.kill();
    herd.run();
    assert_eq!(herd.settled("office", 1).len(), own.len());
    assert!(herd.events("Removing").iter().all(|it| time(&it["time"]) >= start + Duration::from_secs(6)));
    assert_eq!((herd.machines().len(), herd.events("Launching").len(), herd.target("office")), (1, 4, 1));
}

#[test]
fn a_group_returns_to_the_size_that_it_would_have_had() {
    let herd = Herd::simulated("[webhooks]\ncooldown = '0s'");
    herd.create("web", json!({}));
    let hook =
        |body: Value| _ = herd.anonymous("POST", "/hooks/scale").bearer_auth(TOKEN).json(&body).reply().ok();
    let cases: [(&dyn Fn(), u64, u64); 5] = [
        (&|| {}, 5, 2),
        (&|| herd.resize("web", 7), 7, 7),
        (&|| hook(json!({"group": "web", "delta": 2})), 7, 4),
        (&|| hook(json!({"group": "web", "delta": -1})), 5, 1),
        (&|| hook(json!({"group": "web", "size": 3})), 5, 3),
    ];
    for (act, during, after) in cases {
        herd.resize("web", 2);
        assert_eq!(herd.patch("web", always(5))["status"]["targetSize"], 5);
        act();
        let status = herd.get("/node-groups/web")["status"].take();
        assert_eq!(
            (&status["targetSize"], &status["scheduled"]["sizeAfterwards"]),
            (&json!(during), &json!(after))
        );
        herd.send("PUT", "/node-groups/web/size", json!({"size": 4})).problem(409, "MinSizeReached");
        assert_eq!(herd.patch("web", json!({"schedules": null}))["status"]["targetSize"], after);
    }
}

#[test]
fn cluster_autoscaler_sees_the_raised_minimum() {
    let herd = Herd::simulated(GRPC);
    herd.create("auto", json!({"scaledBy": "clusterAutoscaler"}));
    let autoscaler = Autoscaler::connect(&herd, None);
    let minimum =
        || autoscaler.call::<NodeGroupsResponse>("NodeGroups", Nothing {}).unwrap().node_groups[0].min_size;
    herd.patch("auto", always(3));
    assert_eq!((minimum(), herd.settled("auto", 3).len()), (3, 3));
    herd.patch("auto", json!({"schedules": null}));
    assert_eq!((minimum(), herd.target("auto")), (0, 3));
}

#[test]
fn each_fault_is_named() {
    let herd = Herd::simulated("");
    let schedule = |more: Value| {
        let mut all = always(1);
        json_patch::merge(&mut all["schedules"][0], &more);
        all
    };
    for (more, field, words) in [
        (schedule(json!({"cron": "0 0 8 * * *"})), "schedules[0].cron", "five fields"),
        (schedule(json!({"cron": "0 25 * * *"})), "schedules[0].cron", "the fields are minute"),
        (schedule(json!({"cron": "0 8 30 2 *"})), "schedules[0].cron", "never comes"),
        (schedule(json!({"cron": "CRON_TZ=UTC 0 8 * * *"})), "schedules[0].cron", "`timeZone`"),
        (schedule(json!({"timeZone": "Europe/Berln"})), "schedules[0].timeZone", "`Europe/Berlin`"),
        (schedule(json!({"for": null})), "schedules[0].for", "how long"),
        (schedule(json!({"minSize": 11})), "schedules[0].minSize", "at most maxSize"),
        (json!({"maxAge": "0s"}), "maxAge", "at least 10s"),
        (json!({"disruption": {"budget": "half"}}), "disruption.budget", "percentage"),
        (json!({"headroom": {"pods": 1, "cpu": 1}}), "headroom", "pendingPods"),
        (json!({"scaledBy": "pendingPods", "headroom": {"pods": 1, "cpu": 2}}), "headroom.cpu", "largest VM"),
    ] {
        let errors = herd.send("POST", "/node-groups", group("web", more)).json["errors"].take();
        assert!(
            errors[0]["field"] == field && text(&errors[0]["detail"]).contains(words) && errors[1].is_null(),
            "{errors}"
        );
    }
}

#[test]
fn the_calendar_the_page_and_the_form_show_what_is_due() {
    let herd = Herd::simulated("");
    let office = json!({"name": "office", "cron": "0 8 * * mon-fri", "for": "10h", "timeZone": "Europe/Berlin", "minSize": 0});
    let created = herd.create("web", json!({"minSize": 2, "schedules": [office], "maxAge": "45d", "disruption": {"windows": [{"cron": "0 2 * * sun", "for": "3h"}]}}));
    assert_eq!(created["maxAge"], "45d");
    let items = herd.list("/node-groups/web/calendar?from=2021-03-26T12:00:00Z&to=2021-03-30T00:00:00Z");
    let spans = items.iter().map(|it| ["kind", "start", "end"].map(|key| text(&it[key])).join(" "));
    assert_eq!(
        Vec::from_iter(spans),
        [
            "schedule 2021-03-26T07:00:00Z 2021-03-26T17:00:00Z",
            "window 2021-03-28T02:00:00Z 2021-03-28T05:00:00Z",
            "schedule 2021-03-29T06:00:00Z 2021-03-29T16:00:00Z"
        ]
    );
    herd.request("GET", "/node-groups/web/calendar?from=2021-01-01T00:00Z&to=2031-01-01T00:00Z")
        .reply()
        .problem(400, "Malformed");
    herd.patch("web", json!({"maxAge": "3d"}));
    let (vms, listed, page) =
        (herd.settled("web", 2), herd.cli("calendar web", "").unwrap(), herd.page("/groups/web"));
    assert!(vms.iter().all(|vm| listed.contains(&name(vm))), "{listed}");
    assert!(
        ["office: 0 nodes", "Disruption windows", "Expiries: 2"].iter().all(|words| page.contains(words))
    );
    assert_eq!(herd.page("/groups/web/edit").matches(", 08:00 CE").count(), 3);
}

#[test]
fn a_held_back_roll_says_until_when_and_an_expired_vm_can_be_kept() {
    let herd = Herd::simulated("");
    herd.create("web", json!({"minSize": 1, "maxAge": "10s", "disruption": {"windows": closed()}}));
    let old = names(&herd.settled("web", 1)).remove(0);
    let wait = herd.waiting(&old, "maxAge, and it waits for the next disruption window");
    assert!(time(&wait["deadline"]) > Timestamp::now() + Duration::from_hours(10));
    herd.post(&format!("/vms/{old}/keep"));
    let expiry =
        herd.list("/node-groups/web/calendar").into_iter().find(|it| it["kind"] == "expiry").unwrap();
    assert!(time(&expiry["start"]) > time(&wait["since"]) + Duration::from_secs(9));
    herd.patch("web", json!({"maxAge": null}));
    let said = herd.cli("roll web --all --wait", "").unwrap();
    assert!(said.contains("waits on") && said.contains("that wait for the next disruption window"), "{said}");
    assert!(herd.page("/groups/web").contains("Replacements are held back"));
    herd.patch("web", json!({"disruption": null}));
    herd.vm_in_phase(&old, "Deleted");
}

#[test]
fn the_scale_down_wait_survives_a_restart_on_sqlite() {
    let mut herd = Herd::simulated("");
    herd.create("idle", json!({"scaledBy": "pendingPods", "scaleDown": {"after": "1h"}, "minSize": 1}));
    herd.settled("idle", 1);
    herd.patch("idle", json!({"minSize": 0}));
    let goes_at = |herd: &Herd| {
        eventually("the node to be unneeded", || {
            let message = text(&herd.list("/kept-nodes").first()?["message"]);
            message.split(' ').find_map(|word| word.parse::<Timestamp>().ok())
        })
    };
    let before = goes_at(&herd);
    // The first record follows that decision.
    herd.holds_past_timer(1.5, "the node stays", || herd.target("idle") == 1);
    herd.stop();
    // As if it had been unneeded for half an hour.
    let _ = herd.sql(
        "UPDATE settings SET doc = json_set(doc, '$.nodes[0][1]', strftime('%Y-%m-%dT%H:%M:%SZ', doc ->> '$.nodes[0][1]', '-30 minutes'))
         WHERE key = 'scale_down_waits'",
    );
    herd.run();
    assert!(goes_at(&herd) < before - Duration::from_mins(20));
}
