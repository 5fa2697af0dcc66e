//! Moves the replicas of a workload that has no budget one at a time, each after the last is available.

use std::time::Duration;

use jiff::Timestamp;

use crate::model::{FreshPod, Replica, ReplicaState, Replicas};

/// A replica that is not available by then is taken to be broken. Deployments have the same progress deadline.
const STARTS_WITHIN: Duration = Duration::from_mins(10);
/// The API server gives times in whole seconds.
const TIME_STEP: Duration = Duration::from_secs(1);
/// The built-in autoscaler asks for a node within this time, if it is going to.
const NODE_IS_ASKED_FOR_WITHIN: Duration = Duration::from_secs(10);

/// What one round of a drain does with a workload's replicas on the node.
#[derive(Debug)]
pub(crate) enum Pace<'a> {
    Evict(Vec<&'a FreshPod>),
    /// Another replica is on its way. The words complete "the pod waits for".
    Await(String),
    /// The node has the last replica that is available, and no other is on its way.
    Blocked(String),
}

/// What a drain does about a replica that fits no node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    /// A node may come for it, so it is waited for.
    Await,
    /// The others are evicted too, unless they are all that the workload has left.
    KeepService,
    /// The others are evicted too, because someone has asked for less room.
    Evict,
}

/// The drain `began` at that time.
pub(crate) fn pace<'a>(
    pods: &[&'a FreshPod],
    all: &Replicas,
    no_room: NoRoom,
    began: Timestamp,
    now: Timestamp,
) -> Pace<'a> {
    let may_get_room = no_room == NoRoom::Await;
    let is_available = |replica: &&Replica| replica.state == ReplicaState::Available;
    let available: Vec<_> = all.pods.iter().filter(is_available).collect();
    let (serving, idle): (Vec<_>, Vec<_>) =
        pods.iter().partition(|pod| available.iter().any(|replica| replica.uid == pod.uid));
    if all.wanted <= 1 {
        return Pace::Evict(pods.to_vec());
    }
    if !idle.is_empty() {
        return Pace::Evict(idle);
    }
    let one = || Pace::Evict(serving.iter().copied().take(1).collect());
    if available.len() as u32 >= all.wanted {
        return one();
    }
    let is_on_its_way = |replica: &&Replica| match replica.state {
        ReplicaState::Unschedulable if !may_get_room => now < replica.since + NODE_IS_ASKED_FOR_WITHIN,
        _ => now < replica.since + STARTS_WITHIN,
    };
    let is_short =
        (all.pods.iter().filter(|it| it.state != ReplicaState::Terminating).count() as u32) < all.wanted;
    let counts = |replica: &&Replica| {
        !is_available(replica) && (is_short || replica.state != ReplicaState::Terminating)
    };
    let (coming, stuck): (Vec<_>, Vec<_>) = all.pods.iter().filter(counts).partition(is_on_its_way);
    if let Some(replica) = coming.first() {
        let event = if replica.state == ReplicaState::Terminating { "be made anew" } else { "be available" };
        return Pace::Await(format!("replica {} to {event}", replica.name));
    }
    let last_made = all.pods.iter().map(|replica| replica.since).fold(began, Timestamp::max);
    if is_short && stuck.is_empty() && !all.cannot_be_made && now < last_made + STARTS_WITHIN {
        return Pace::Await("a missing replica to be made".into());
    }
    // Waiting would change nothing for replicas that have nowhere to go.
    // Where each has its own volumes, only one that this drain has moved says anything about the next.
    let shows_no_room = |replica: &&Replica| {
        replica.state == ReplicaState::Unschedulable && (all.are_alike || replica.since + TIME_STEP >= began)
    };
    if let Some(replica) = stuck.iter().copied().find(shows_no_room).filter(|_| !may_get_room) {
        if no_room == NoRoom::KeepService && serving.len() == available.len() {
            return Pace::Blocked(format!(
                "is on the last node that serves its workload, and replica {} fits no other; \
                 make room for that, or delete the pod yourself",
                replica.name
            ));
        }
        return Pace::Evict(serving);
    }
    if available.len() > 1 {
        return one();
    }
    let other = stuck.first().map_or("the others cannot be made".into(), |it| format!("{} is not", it.name));
    Pace::Blocked(format!(
        "is its workload's last available replica, and {other}; mend that, or delete the pod yourself"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BoundPod, ReplicaState::*};

    const NOW: Timestamp = Timestamp::constant(10_000, 0);

    /// The first two replicas are on the node. Gives how many are evicted, or else whether the drain is blocked.
    fn outcome(wanted: u32, states: &[(ReplicaState, u64)], no_room: NoRoom) -> Result<usize, bool> {
        let replica = |(at, (state, age)): (usize, &(ReplicaState, u64))| Replica {
            name: format!("default/{at}"),
            uid: format!("default/{at}"),
            state: *state,
            since: NOW - Duration::from_secs(*age),
        };
        let all = Replicas {
            wanted,
            pods: states.iter().enumerate().map(replica).collect(),
            are_alike: false,
            cannot_be_made: false,
        };
        let on_node = all.pods.iter().take(2).filter(|replica| replica.state == Available);
        let pod = |replica: &Replica| BoundPod::plain(replica.name.clone(), "a".into()).into();
        let pods: Vec<FreshPod> = on_node.map(pod).collect();
        match pace(&Vec::from_iter(&pods), &all, no_room, NOW - Duration::from_secs(60), NOW) {
            Pace::Evict(pods) => Ok(pods.len()),
            Pace::Await(_) => Err(false),
            Pace::Blocked(_) => Err(true),
        }
    }

    #[test]
    fn each_replica_goes_after_the_last_is_available() {
        let up = (Available, 0);
        assert_eq!(outcome(3, &[up, up, up], NoRoom::Evict), Ok(1));
        assert_eq!(outcome(3, &[up, up, (Starting, 599)], NoRoom::Evict), Err(false));
        assert_eq!(outcome(3, &[up, up, (Terminating, 0)], NoRoom::Evict), Err(false));
        assert_eq!(outcome(3, &[up, up], NoRoom::Evict), Err(false));
        assert_eq!(outcome(3, &[up, up, up, (Terminating, 0)], NoRoom::Evict), Ok(1));
        assert_eq!(outcome(1, &[up], NoRoom::Evict), Ok(1));
    }

    #[test]
    fn a_broken_replica_holds_only_the_last_one() {
        let (up, broken) = ((Available, 0), (Starting, 600));
        assert_eq!(outcome(3, &[up, up, broken], NoRoom::Evict), Ok(1));
        assert_eq!(outcome(3, &[up, broken, broken], NoRoom::Evict), Err(true));
    }

    #[test]
    fn a_replica_that_is_never_made_is_not_awaited_for_ever() {
        let pod: FreshPod = BoundPod::plain("default/a".into(), "a".into()).into();
        let replica = |uid: &str| Replica { name: uid.into(), uid: uid.into(), state: Available, since: NOW };
        let all = Replicas { wanted: 3, pods: vec![replica(&pod.uid), replica("b")], ..Replicas::default() };
        assert!(matches!(pace(&[&pod], &all, NoRoom::Evict, NOW, NOW), Pace::Await(_)));
        assert!(matches!(pace(&[&pod], &all, NoRoom::Evict, NOW, NOW + STARTS_WITHIN), Pace::Evict(_)));
    }

    #[test]
    fn replicas_go_together_only_when_no_room_is_coming() {
        let up = (Available, 0);
        assert_eq!(outcome(3, &[up, up, (Unschedulable, 9)], NoRoom::Evict), Err(false));
        assert_eq!(outcome(3, &[up, up, (Unschedulable, 10)], NoRoom::Evict), Ok(2));
        assert_eq!(
            outcome(2, &[up, (Unschedulable, 70)], NoRoom::Evict),
            Err(true),
            "it waited before this drain"
        );
        assert_eq!(outcome(3, &[up, up, (Unschedulable, 10)], NoRoom::KeepService), Err(true));
        assert_eq!(outcome(4, &[up, up, up, (Unschedulable, 10)], NoRoom::KeepService), Ok(2));
        assert_eq!(outcome(3, &[up, up, (Unschedulable, 599)], NoRoom::Await), Err(false));
        assert_eq!(outcome(2, &[up, (Unschedulable, 600)], NoRoom::Await), Err(true));
    }
}
