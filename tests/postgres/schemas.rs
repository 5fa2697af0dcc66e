//! An installation stays in its schema, whatever else comes to be on the search path.

use crate::support::{
    postgres::{SHARED, Session},
    *,
};

/// With PostgreSQL's default search path, `"$user", public`.
fn whole_database(name: &str) -> String {
    let mut url = url::Url::parse(&SHARED.new_database()).unwrap();
    Session::open(url.as_str()).run(&format!("CREATE DATABASE {name}"));
    url.set_path(name);
    url.set_query(None);
    url.into()
}

fn process_on(url: &str) -> Herd {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{}", sim_zone("a", "")));
    herd.use_database(url);
    herd
}

#[test]
fn a_schema_named_like_the_user_starts_no_second_installation() {
    let url = whole_database("shadowed");
    let mut first = process_on(&url);
    first.run();
    first.create("web", json!({}));
    // Another program's tables there would hide ours from any connection that follows the path.
    Session::open(&url).run(
        "CREATE SCHEMA herd;
         CREATE TABLE herd.settings (other integer);
         CREATE TABLE herd._sqlx_migrations AS SELECT 99::bigint AS version",
    );

    let mut second = process_on(&url);
    second.stand_by();
    until("it to stand by", || {
        assert!(!second.leads(), "it leads beside the first");
        second.anonymous("GET", "/readyz").reply().text.contains(" leads")
    });
    assert!(second.cli("doctor", "").unwrap().contains("ok    stored groups"));

    first.stop();
    until("it to take over", || second.leads());
    second.create("more", json!({}));
    assert_eq!(names(&second.list("/node-groups")), ["more", "web"]);
}

#[test]
fn an_empty_schema_before_ours_on_the_path_stays_empty() {
    let url = whole_database("restarted");
    let mut herd = process_on(&url);
    herd.run();
    herd.create("web", json!({}));
    herd.stop();
    Session::open(&url).run("CREATE SCHEMA herd");
    herd.run();
    assert_eq!(names(&herd.list("/node-groups")), ["web"]);
    // Without CASCADE, this fails if the schema holds anything.
    Session::open(&url).run("DROP SCHEMA herd");
}
