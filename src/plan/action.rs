//! The outside calls that a plan can ask for. Each can be repeated without harm.

use jiff::Timestamp;

use crate::model::{DrainMode, DrainProgress, Failure, GuestReport, NodeEdit, VmName};

#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Action {
    CreateToken {
        expires_at: Timestamp,
    },
    Launch,
    ReadLog,
    DeleteToken,
    EditNode(NodeEdit),
    /// Asks the API server itself, because the watch may be behind.
    ReadNode,
    /// Reads the Node and its pods afresh, and makes one round of the drain.
    Drain(DrainMode, super::NoRoom),
    ShutDown,
    PowerOff,
    Start,
    Park,
    /// Makes the Node, which tells the guest to wake, and restores the machine.
    Resume,
    DeleteMachine,
    DeleteNode,
}

impl Action {
    pub fn is_for_zone(&self) -> bool {
        !matches!(
            self,
            Self::CreateToken { .. }
                | Self::DeleteToken
                | Self::EditNode(_)
                | Self::ReadNode
                | Self::Drain(..)
                | Self::DeleteNode
        )
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Done,
    /// A launch has ended, and the provider dictates this provider ID.
    Identified(String),
    Log(GuestReport),
    /// Also the reply to a call that was not made, because a last look at the Node spoke against it.
    Drain(DrainProgress),
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub vm: VmName,
    pub action: Action,
    pub result: Result<Reply, Failure>,
}
