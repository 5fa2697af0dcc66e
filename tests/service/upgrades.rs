//! The data of earlier formats, with a VM in each kind of departure.

use crate::support::{
    releases::{assert_causes, assert_endings, assert_replies, with_departures},
    *,
};

/// Once the upgrade is over, no VM's record changes.
const HOLD: &str = "CREATE TRIGGER held BEFORE UPDATE ON vms
    WHEN (SELECT max(version) FROM _sqlx_migrations) > 3 AND NOT EXISTS (SELECT 1 FROM settings WHERE key = 'old_records')
    BEGIN SELECT RAISE(ABORT, 'held'); END";

fn departures_go_on(mut herd: Herd) {
    let marks = || ["counter", "old_records"].map(|key| herd.stored_setting(key));
    let before = marks();
    let said = herd.cli("doctor", "").unwrap();
    assert!(said.contains("none keeps nodeherd from starting"), "{said}");
    assert_eq!(marks(), before, "the doctor upgrades nothing");

    drop(herd.sql(HOLD));
    herd.run();
    assert_causes(&herd);
    herd.stop();

    drop(herd.sql("DROP TRIGGER held"));
    herd.run();
    assert_endings(&herd);
    assert_replies(&herd);
}

#[test]
fn the_departures_of_format_1_end_as_they_would_have_on_sqlite() {
    departures_go_on(with_departures(1));
}

#[test]
fn the_departures_of_format_2_end_as_they_would_have_on_sqlite() {
    departures_go_on(with_departures(2));
}

#[test]
fn the_departures_of_format_3_end_as_they_would_have_on_sqlite() {
    departures_go_on(with_departures(3));
}

#[test]
fn an_upgrade_that_was_cut_short_after_its_sql_is_finished_by_the_next_start_on_sqlite() {
    let herd = with_departures(3);
    // This is the last thing that the rewriting of the records does.
    drop(herd.sql(
        "CREATE TRIGGER cut BEFORE DELETE ON settings WHEN old.key = 'old_records'
         BEGIN SELECT RAISE(ABORT, 'cut short'); END",
    ));
    let said = herd.refused_start();
    assert!(said.contains("cut short"), "{said}");
    assert_eq!(herd.stored_setting("old_records"), "true");
    drop(herd.sql("DROP TRIGGER cut"));
    departures_go_on(herd);
}
