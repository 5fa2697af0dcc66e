//! Schedules, expiry and `disruption`, in simulated time.

use std::time::Duration;

use jiff::{Timestamp, civil::date, tz::TimeZone};
use serde_json::{Value, json};

use super::Rig;
use crate::model::{Cause, ConditionType, Definition, FailureCode, Group, Phase, ScaledBy, Urgency, count};

const HOUR: Duration = Duration::from_hours(1);

fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

impl Rig {
    fn edit(&mut self, patch: Value) {
        let mut body = json!(self.group.definition);
        json_patch::merge(&mut body, &patch);
        self.group.definition = Definition::read(body, &self.catalog, None).unwrap();
    }

    fn run_until(&mut self, time: Timestamp) {
        while self.now < time {
            self.tick();
        }
    }

    fn told(&self, reason: &str) -> Vec<(Timestamp, String)> {
        let events = self.events.iter().filter(|event| event.reason == reason);
        events.map(|event| (event.time, event.vm.clone().unwrap_or_default().to_string())).collect()
    }

    /// Its nodes are a minute old at 11:50 on 1 June.
    fn in_june(target: u32, patch: Value) -> Self {
        let mut rig = Self::new(&["a"], target);
        rig.now = at("2027-06-01T11:49Z");
        rig.run(60);
        rig.edit(patch);
        rig.events.clear();
        rig
    }
}

/// By the calendar alone: a start in a gap comes at the gap's end, and one in a repeated hour comes the first time.
fn starts(zone: &TimeZone, times: &[(i8, i8)], on_weekends: bool) -> Vec<Timestamp> {
    let days = std::iter::successors(Some(date(2026, 12, 29)), |day| day.tomorrow().ok()).take(372);
    let days = days.filter(|day| on_weekends || day.weekday().to_monday_one_offset() <= 5);
    let start = |time: jiff::civil::DateTime| {
        let earlier = zone.to_ambiguous_timestamp(time).earlier().unwrap();
        if zone.to_datetime(earlier) == time {
            earlier
        } else {
            zone.following(earlier).next().unwrap().timestamp()
        }
    };
    days.flat_map(|day| times.iter().map(move |(hour, minute)| day.at(*hour, *minute, 0, 0)))
        .map(start)
        .collect()
}

#[test]
fn a_year_in_four_time_zones_has_the_right_floor_throughout() {
    // Santiago changes at midnight, and Lord Howe by half an hour.
    for name in ["Europe/Berlin", "America/New_York", "America/Santiago", "Australia/Lord_Howe"] {
        let (zone, mut rig) = (TimeZone::get(name).unwrap(), Rig::new(&["a"], 0));
        let schedules = [
            ("0 8 * * mon-fri", 10, 5, starts(&zone, &[(8, 0)], false)),
            ("15 2,14 * * *", 1, 7, starts(&zone, &[(2, 15), (14, 15)], true)),
            ("30 1 * * *", 3, 3, starts(&zone, &[(1, 30)], true)),
            ("0 0 * * *", 1, 2, starts(&zone, &[(0, 0)], true)),
            ("30 23 * * *", 1, 4, starts(&zone, &[(23, 30)], true)),
        ];
        let entries = schedules.iter().map(|(cron, hours, size, _)| {
            json!({"name": format!("s{size}"), "cron": cron, "for": format!("{hours}h"), "timeZone": name, "minSize": size})
        });
        rig.edit(json!({"minSize": 1, "schedules": Vec::from_iter(entries)}));
        let lead = rig.group.lead(&rig.catalog);
        let expected = |now: Timestamp| {
            let is_on = |starts: &[Timestamp], hours: u32| {
                let last = starts.partition_point(|start| *start <= now + lead) - 1;
                now < starts[last] + HOUR * hours
            };
            schedules.iter().filter(|it| is_on(&it.3, it.1)).map(|it| it.2).fold(1, u32::max)
        };
        let (from, to) = (at("2027-01-01T00:00Z"), at("2028-01-01T00:00Z"));
        let floor = |now| {
            let (floor, next_change) = rig.group.floor_at(&rig.catalog, now);
            (Group { floor, ..rig.group.clone() }.min_size(), next_change.unwrap())
        };
        // From each change to the next, as the group's loop does.
        let mut now = from;
        while now < to {
            let (size, next) = floor(now);
            assert_eq!(
                [expected(now), expected(next - Duration::from_secs(1))],
                [size; 2],
                "{name}, {now} to {next}"
            );
            now = next;
        }
        let changes: Vec<_> =
            zone.following(from).map(|it| it.timestamp()).take_while(|at| *at < to).collect();
        assert_eq!(changes.len(), 2);
        for now in
            changes.iter().flat_map(|change| (0..24 * 12).map(|step| *change - HOUR * 12 + HOUR / 12 * step))
        {
            assert_eq!(floor(now).0, expected(now), "{name}, {now}");
        }
    }
}

fn noon(more: Value) -> Value {
    let mut schedule = json!({"name": "noon", "cron": "0 12 * * *", "for": "10m", "minSize": 9});
    json_patch::merge(&mut schedule, &more);
    json!({"schedules": [schedule]})
}

#[test]
fn nodes_are_ready_at_the_start_and_the_size_returns() {
    let mut rig = Rig::in_june(2, noon(json!({"warmPool": 2})));
    rig.run_until(at("2027-06-01T11:58Z"));
    assert_eq!(rig.vms.len(), 2);
    rig.run_until(at("2027-06-01T12:00Z"));
    assert_eq!((rig.in_phase(Phase::Ready), rig.told("ScheduleStarting").len()), (9, 1));
    rig.run_until(at("2027-06-01T12:09:59Z"));
    assert_eq!((rig.in_phase(Phase::Ready), rig.in_phase(Phase::Warm)), (9, 2));
    rig.run(60);
    assert_eq!((rig.group.target, rig.vms.len()), (2, 2));
}

#[test]
fn a_clock_that_jumps_gives_the_floor_of_its_time() {
    let mut rig = Rig::in_june(2, noon(json!({})));
    for (time, target) in [("06-05T12:05", 9), ("06-05T11:00", 2), ("06-01T12:09", 9), ("07-01T12:11", 2)] {
        rig.now = at(&format!("2027-{time}Z"));
        rig.tick();
        assert_eq!(rig.group.target, target, "{time}");
    }
}

#[test]
fn an_autoscaled_group_is_left_to_its_autoscaler_afterwards() {
    let mut rig = Rig::in_june(2, noon(json!({})));
    rig.group.definition.scaled_by = ScaledBy::ClusterAutoscaler;
    rig.run_until(at("2027-06-01T12:11Z"));
    assert_eq!((rig.group.min_size(), rig.in_phase(Phase::Ready)), (0, 9));
}

#[test]
fn a_group_made_at_once_expires_over_a_tenth_of_its_age_and_the_oldest_first() {
    let mut rig = Rig::in_june(6, json!({"maxAge": "100m"}));
    rig.vms.iter_mut().zip(0..).for_each(|(vm, rank)| vm.created_at -= Duration::from_secs(rank));
    let oldest_first: Vec<_> = rig.names().iter().rev().map(ToString::to_string).collect();
    while rig.now < at("2027-06-01T13:35Z") {
        rig.tick();
        assert!(rig.in_phase(Phase::Ready) >= 6 && rig.vms.len() <= 7);
    }
    let (times, names): (Vec<_>, Vec<_>) = rig.told("Replacing").into_iter().unzip();
    assert_eq!(names, oldest_first);
    assert!(times[0] > at("2027-06-01T13:19Z") && times[5] < at("2027-06-01T13:30Z"));
    assert!(times.windows(2).all(|pair| pair[1] > pair[0] + Duration::from_secs(80)), "{times:?}");
}

fn nightly(budget: Value) -> Value {
    json!({"maxSurge": 5, "disruption": {"budget": budget, "windows": [{"cron": "0 14 * * *", "for": "5m", "timeZone": "Europe/Berlin"}]}})
}

#[test]
fn a_roll_waits_for_its_window_and_keeps_within_the_budget() {
    let mut rig = Rig::in_june(10, nightly(json!("29%")));
    rig.edit(json!({"image": "new"}));
    rig.run_until(at("2027-06-01T11:59:58Z"));
    let wait = rig.vms[0].wait.clone().unwrap();
    assert_eq!((rig.vms.len(), wait.deadline), (10, at("2027-06-01T12:00Z")));
    assert_eq!(
        wait.message,
        "the group was edited, and it waits for the next disruption window, at 2027-06-01T12:00:00Z"
    );
    let most = (0..290).map(|_| {
        rig.tick();
        count(&rig.vms, |vm| vm.is_leaving() && vm.is_disrupted())
            .max(count(&rig.vms, |vm| vm.holds_machine) - 10)
    });
    assert_eq!(most.max(), Some(2));
    assert!(
        rig.group.out_of_date == 0 && rig.group.conditions.of(ConditionType::DisruptionAllowed).is_none()
    );
}

#[test]
fn what_has_begun_is_finished_after_the_window_and_a_failing_launch_is_no_beginning() {
    for (fails, replaced) in [(false, 1), (true, 0)] {
        let mut rig = Rig::in_june(3, nightly(json!(1)));
        rig.run_until(at("2027-06-01T12:04:50Z"));
        rig.joins_hang = true;
        rig.launch_fault = fails.then_some(FailureCode::HostFull);
        rig.edit(json!({"image": "new"}));
        rig.run(60);
        rig.joins_hang = false;
        rig.launch_fault = None;
        rig.run(900);
        assert_eq!((rig.told("Replacing").len(), rig.vms.len()), (replaced, 3));
        assert_eq!(rig.told("RollHalted").len(), usize::from(fails));
    }
}

#[test]
fn a_budget_of_zero_holds_back_no_repair_and_nothing_that_was_named() {
    let mut rig = Rig::in_june(3, json!({"maxAge": "1m", "disruption": {"budget": 0}}));
    let names = rig.names();
    rig.run(120);
    assert!(rig.names() == names && rig.vms.iter().all(|vm| vm.is_proposed(Cause::Expired)));
    rig.vms[0].replace_by_name(Urgency::Usual, rig.now);
    rig.set_power(&names[1], None);
    rig.run(120);
    assert_eq!(Vec::from_iter(rig.names().into_iter().filter(|name| names.contains(name))), names[2..]);
    assert_eq!(rig.in_phase(Phase::Ready), 3);
}

#[test]
fn taking_max_age_off_calls_a_blocked_expiry_back() {
    let mut rig = Rig::in_june(1, json!({"maxAge": "2m"}));
    rig.drains_blocked = true;
    rig.run(90);
    assert_eq!(rig.vms[0].phase(), Phase::Draining);
    rig.edit(json!({"maxAge": null}));
    rig.drains_blocked = false;
    let old = rig.names().remove(0);
    rig.run(60);
    assert_eq!(rig.names(), [old]);
}

#[test]
fn a_disruption_lasts_until_the_new_node_is_ready_whatever_max_unavailable_allows() {
    for (surge, joins_hang) in [(0, false), (1, false), (0, true), (1, true)] {
        let mut rig =
            Rig::in_june(4, json!({"maxSurge": surge, "maxUnavailable": 4, "disruption": {"budget": 1}}));
        rig.edit(json!({"image": "new"}));
        rig.joins_hang = true;
        for second in 0..900 {
            rig.joins_hang = joins_hang || second % 60 < 50;
            rig.tick();
            assert!(rig.in_phase(Phase::Ready) >= 3, "{surge} {joins_hang} {second}");
        }
        assert_eq!(rig.group.out_of_date, if joins_hang { 3 } else { 0 });
    }
}

#[test]
fn a_schedule_takes_back_the_nodes_that_its_last_run_left_draining() {
    let mut rig = Rig::in_june(1, noon(json!({"cron": "0,20 12 * * *", "minSize": 3})));
    rig.edit(json!({"maxSize": 3}));
    rig.drains_blocked = true;
    rig.run_until(at("2027-06-01T12:15Z"));
    let names = rig.names();
    assert_eq!(rig.in_phase(Phase::Draining), 2);
    rig.run_until(at("2027-06-01T12:20Z"));
    assert_eq!((rig.in_phase(Phase::Ready), rig.names()), (3, names));
    rig.drains_blocked = false;
    rig.run_until(at("2027-06-01T12:32Z"));
    assert_eq!(rig.vms.len(), 1);
}
