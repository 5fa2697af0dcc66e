//! The migrations that rewrite records, on the records of the format before.

use std::fs;

use crate::support::{
    postgres::{SHARED, Session},
    releases,
};

#[test]
fn format_4_moves_the_volumes_that_a_record_has_seen() {
    let mut session = Session::open(&SHARED.new_database());
    session.run(
        r#"CREATE TABLE vms (name TEXT, phase TEXT, doc TEXT);
           CREATE TABLE settings (key TEXT, doc TEXT);
           CREATE TABLE node_groups AS SELECT 'db' AS name;
           INSERT INTO vms VALUES ('seen', 'Ready', '{"log":"\u0000","seen_volumes":["a","b"],"warm":true}'),
                                  ('plain', 'Ready', '{"log":"\u0000","warm":true}'),
                                  ('deleted', 'Deleted', '{"log":"\u0000","seen_volumes":["c"],"warm":true}')"#,
    );
    session.run(include_str!("../../migrations/postgres/0004_seen_data.sql"));
    session.run(
        r#"DO $$ BEGIN
             ASSERT (SELECT string_agg(node || doc, '') FROM seen_data) = 'seen[{"matched":["a","1970-01-01T00:00:00Z"]},{"matched":["b","1970-01-01T00:00:00Z"]}]';
             ASSERT (SELECT count(*) FROM vms WHERE doc = '{"log":"\u0000","warm":true}') = 3;
             ASSERT (SELECT doc::json ->> 'value' FROM settings WHERE key = 'counter') = '1';
           END $$"#,
    );
}

#[test]
fn the_departures_of_format_3_end_as_they_would_have_after_an_upgrade_that_was_cut_short() {
    let (mut herd, url) = (releases::with_departures(3), SHARED.new_database());
    fs::remove_file(herd.path("data/nodeherd.db")).unwrap();
    herd.use_database(&url);
    let mut session = Session::open(&url);
    session.run(&fs::read_to_string(herd.path("postgres.sql")).unwrap());
    session.run(
        "UPDATE replies SET time = 4000000000000;
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'cut short'; END $$;
         CREATE TRIGGER cut BEFORE DELETE ON settings FOR EACH ROW WHEN (old.key = 'old_records') EXECUTE FUNCTION refuse();
         CREATE FUNCTION is_upgraded() RETURNS boolean RETURN NOT EXISTS (SELECT FROM settings WHERE key = 'old_records');
         CREATE TRIGGER held BEFORE UPDATE ON vms FOR EACH ROW WHEN (is_upgraded()) EXECUTE FUNCTION refuse()",
    );
    herd.cli("doctor", "").unwrap();

    herd.stand_by();
    crate::support::until("the upgrade to fail", || herd.log().contains("cut short"));
    herd.kill();
    session.run("DO $$ BEGIN ASSERT NOT is_upgraded(); END $$; DROP TRIGGER cut ON settings");
    herd.cli("doctor", "").unwrap();

    herd.run();
    releases::assert_causes(&herd);
    herd.stop();

    session.run("DROP TRIGGER held ON vms");
    herd.run();
    releases::assert_endings(&herd);
    releases::assert_replies(&herd);
}
