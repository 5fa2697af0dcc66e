//! The migrations that rewrite records, on the records of the format before.

use crate::support::postgres::{SHARED, Session};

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
