use std::thread;

use crate::support::{
    failover::{FAULTS, Fault, Pair, endure},
    postgres::Session,
    *,
};

fn readiness(herd: &Herd) -> Reply {
    herd.anonymous("GET", "/readyz").reply()
}

/// A leader that has just been deposed still listens for a moment, so only the stored events tell.
fn until_it_has_led(herd: &Herd, times: usize) {
    until("it to lead again", || {
        let events = herd.request("GET", "/events?limit=1000").send().and_then(|reply| reply.text());
        events.is_ok_and(|events| events.matches("LeaderChanged").count() >= times)
    });
}

/// `FAILOVERS` of them, over several pairs at once, because each mostly waits.
#[test]
fn failovers_under_load_lose_no_write_and_no_vm() {
    let count: usize = std::env::var("FAILOVERS").map_or(FAULTS.len(), |count| count.parse().unwrap());
    let pairs = if count > 20 { 8 } else { 2 };
    let run = |pair| endure((pair..count).step_by(pairs).map(|index| FAULTS[index % FAULTS.len()]));
    let outcomes: Vec<_> = thread::scope(|scope| {
        let runs: Vec<_> = (0..pairs).map(|pair| scope.spawn(move || run(pair))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    });
    let sum = |of: fn(&failover::Outcome) -> usize| outcomes.iter().map(of).sum::<usize>();
    assert_eq!(sum(|it| it.takeovers.len()), count);
    assert!(sum(|it| it.launches) > 0);
    println!("{count} failovers, {} writes, {} launches", sum(|it| it.writes), sum(|it| it.launches));
    for fault in FAULTS {
        let takeovers = outcomes.iter().flat_map(|it| &it.takeovers).filter(|(kind, _)| *kind == fault);
        println!("{fault:?}: at worst {:.1?}", takeovers.map(|(_, took)| *took).max().unwrap_or_default());
    }
}

#[test]
fn a_standby_says_who_leads_and_takes_over_with_all_that_was_remembered() {
    let mut pair = Pair::start("");
    let [first, second] = &pair.herds;
    first.create("web", json!({"minSize": 1}));
    let (vms, viewer) = (names(&first.settled("web", 1)), first.token("viewer"));
    let log = first.page(&format!("/api/v1/vms/{}/log", vms[0]));
    let signed_in = first.anonymous("POST", "/sign-in").form(&[("token", &viewer)]).reply();
    let cookie = signed_in.header("set-cookie").split(';').next().unwrap().to_owned();
    let hook = |herd: &Herd| {
        let request =
            herd.anonymous("POST", "/hooks/scale").bearer_auth(TOKEN).header("Idempotency-Key", "once");
        request.json(&json!({"group": "web", "delta": 1})).reply().ok()
    };
    hook(first);

    let port = first.url.rsplit(':').next().unwrap();
    until("it to name the leader", || {
        readiness(second).problem(503, "Standby").ends_with(&format!(":{port} leads"))
    });
    second.send("PUT", "/node-groups/web/size", json!({"size": 9})).problem(503, "Standby");
    assert!(second.page("/healthz") == "ok\n" && second.page("/metrics").contains("\nnodeherd_leader 0"));
    assert!(first.cli("doctor", "").unwrap().contains("stored groups"));
    // The standby's file has changed since its start.
    let file = second.path("nodeherd.toml");
    let more = "huge = { cpus = 9, memory = '9Gi', disk = '9Gi' }";
    std::fs::write(&file, std::fs::read_to_string(&file).unwrap() + more).unwrap();

    pair.suffer(Fault::Kill);
    let second = &pair.herds[1];
    hook(second);
    assert!(names(&second.settled("web", 2)).contains(&vms[0]));
    assert_eq!(second.page(&format!("/api/v1/vms/{}/log", vms[0])), log);
    assert_eq!(
        second.request_as(&viewer, "GET", "/machine-types").reply().ok()["items"].as_array().unwrap().len(),
        3
    );
    assert_eq!(second.anonymous("GET", "/zones").header("cookie", cookie).reply().status, 200);
    assert_eq!(second.events("LeaderChanged").len(), 2);

    pair.herds[1].stop();
    assert_eq!(pair.leader(), 0);
}

#[test]
fn while_the_database_is_away_requests_get_a_503_and_nothing_is_deleted() {
    let mut pair = Pair::start("[timeouts]\norphan_grace = '100ms'\nconfirm = '100ms'");
    pair.herds[1].stop();
    let herd = &pair.herds[0];
    herd.create("web", json!({"minSize": 2}));
    let vms = names(&herd.settled("web", 2));
    let files = || std::fs::read_dir(pair.machines.path()).unwrap().count();
    let (before, password) =
        (files(), url::Url::parse(&pair.database).unwrap().password().unwrap().to_owned());
    let is_refused = || {
        // A connection can close while the listener changes hands.
        let reply = herd.request("PUT", "/node-groups/web/size").json(&json!({"size": 3})).send();
        reply
            .is_ok_and(|reply| reply.status() == 503 && reply.text().unwrap().contains("DatabaseUnavailable"))
    };

    pair.server.order("crash");
    until("a refusal", is_refused);
    until("the cause", || {
        let said = herd.anonymous("GET", "/readyz").send().and_then(|reply| reply.text());
        said.is_ok_and(|said| said.contains("cannot be used: 127.0.0.1:"))
    });
    // No loop runs without the database, so refused requests are counted in place of passes.
    for _ in 0..20 {
        assert!(is_refused());
        assert_eq!(files(), before, "nothing is deleted");
    }
    pair.server.order("start");
    until_it_has_led(herd, 2);
    pair.cables[0].set_cut(true);
    until("a refusal", is_refused);
    pair.cables[0].set_cut(false);
    until_it_has_led(herd, 3);
    assert_eq!(names(&herd.settled("web", 2)), vms);
    assert!(!herd.log().contains(&password));
}

#[test]
fn a_write_of_an_earlier_epoch_is_refused() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.use_database(&postgres::SHARED.new_database());
    herd.run();
    herd.create("web", json!({}));
    let mut session = Session::open(herd.database().unwrap());
    // A write of its own may end the term first. The request then meets a standby, or a closed connection.
    until("a refusal with its cause", || {
        let terms = herd.events("LeaderChanged").len();
        // Only a writer sees the new epoch, so no heartbeat can end the lease first.
        session.run(
            "ALTER TABLE leader RENAME TO stored;
             CREATE VIEW leader AS SELECT epoch + (current_setting('application_name') = 'nodeherd')::integer AS epoch, holder FROM stored",
        );
        let reply = herd.request("PUT", "/node-groups/web/size").json(&json!({"size": 1})).send();
        let problem = reply.and_then(|reply| {
            assert_eq!(reply.status(), 503);
            reply.json::<Value>()
        });
        session.run("DROP VIEW leader; ALTER TABLE stored RENAME TO leader");
        until_it_has_led(&herd, terms + 1);
        problem.is_ok_and(|problem| {
            problem["code"] == "DatabaseUnavailable"
                && text(&problem["detail"]).contains("another nodeherd has taken over")
        })
    });
    assert_eq!(herd.target("web"), 0);
    // The group's loop does not spin while its term ends.
    assert!(herd.log().matches("cannot record a pass").count() < 10, "{}", herd.log());
}

#[test]
fn a_later_format_and_a_wrong_password_are_named() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    let url = postgres::SHARED.new_database();
    herd.use_database(&url);
    herd.run();
    herd.stop();
    herd.sql("INSERT INTO _sqlx_migrations VALUES (9999, 'later', now(), true, '', 0)");
    assert!(herd.refused_start().contains("the database has format 9999"));

    herd.use_sqlite();
    std::fs::write(herd.path("url"), url.replace("@127", "hunter2@127") + "\r\n").unwrap();
    herd.configure(&format!("[database]\nurl_file = 'url'\n{SIMULATED}{}", sim_zone("a", "")));
    herd.stand_by();
    until("the cause", || readiness(&herd).text.contains("password authentication failed"));
    let said = herd.cli("doctor", "").unwrap_err();
    assert!(said.contains("password authentication failed") && !(said + &herd.log()).contains("hunter2"));
}
