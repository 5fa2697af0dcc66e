//! How new pods are kept away from a node that its group could do without.

use serde::{Deserialize, Serialize};

use crate::model::{SPARE_TAINT, Taint, TaintEffect};

/// A taint does this and not a cordon, because operators of databases and storage take a cordon for a coming drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spare {
    /// The scheduler takes the node last.
    Avoided,
    /// The node takes no pod, so that its jobs can end. It is opened for a pod that fits no other.
    Closed,
    /// The node is far larger than its jobs. It is opened only for pods that would fill it, or that get no other.
    Oversized,
}

impl Spare {
    pub fn is_closed(self) -> bool {
        self != Self::Avoided
    }

    pub(crate) fn taints(self) -> impl Iterator<Item = Taint> {
        let closed = self.is_closed().then_some(TaintEffect::NoSchedule);
        let effects = [TaintEffect::PreferNoSchedule].into_iter().chain(closed);
        effects.map(|effect| Taint { key: SPARE_TAINT.into(), value: String::new(), effect })
    }
}
