//! All pods of one workload, as the API server has just given them.

use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub struct Replicas {
    /// Its `spec.replicas`. A workload that is gone or is being deleted wants none.
    pub(crate) wanted: u32,
    pub(crate) pods: Vec<Replica>,
    /// They are made from one template and share their volumes, so what fits one fits any.
    pub(crate) are_alike: bool,
    /// Its controller says that it cannot make a pod, as when a quota is used up.
    pub(crate) cannot_be_made: bool,
}

#[derive(Clone, Debug)]
pub struct Replica {
    /// `namespace/name`.
    pub(crate) name: String,
    pub(crate) uid: String,
    pub(crate) state: ReplicaState,
    /// When it was made, or when its grace period ends.
    pub(crate) since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplicaState {
    /// It has been Ready for its workload's `minReadySeconds`.
    Available,
    Starting,
    Unschedulable,
    Terminating,
}
