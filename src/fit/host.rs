//! A node as the filters see it.

use std::{collections::BTreeMap, fmt};

use super::{AttachLimits, LabelSet, Resources, Symbol, symbol};
use crate::model::{Labels, Node, Taint, TaintEffect};

#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    pub name: Symbol,
    pub labels: LabelSet,
    /// Only those that keep pods out.
    pub taints: Vec<HostTaint>,
    pub is_cordoned: bool,
    pub allocatable: Resources,
    pub attach_limits: AttachLimits,
    /// A node has this only while its drivers may have yet to publish their room.
    pub expected_storage: Option<OwnStorage>,
}

/// The bytes that a new node brings, by storage class.
pub type OwnStorage = BTreeMap<String, u64>;

#[derive(Clone, Debug, PartialEq)]
pub struct HostTaint {
    pub key: Symbol,
    pub value: Symbol,
    pub effect: TaintEffect,
}

impl Host {
    pub fn new(name: &str, labels: &Labels, taints: &[Taint], allocatable: Resources) -> Self {
        let hard = taints.iter().filter(|taint| taint.effect != TaintEffect::PreferNoSchedule);
        let intern = |taint: &Taint| HostTaint {
            key: symbol(&taint.key),
            value: symbol(&taint.value),
            effect: taint.effect,
        };
        Self {
            name: symbol(name),
            labels: LabelSet::of([labels]),
            taints: hard.map(intern).collect(),
            is_cordoned: false,
            allocatable,
            attach_limits: AttachLimits::new(),
            expected_storage: None,
        }
    }

    pub fn of(node: &Node) -> Self {
        let allocatable = Resources::offered(&node.allocatable, &node.resources);
        Self {
            labels: node.labels.clone(),
            is_cordoned: node.cordoned,
            ..Self::new(node.name.as_str(), &Labels::new(), &node.taints, allocatable)
        }
    }
}

impl fmt::Display for HostTaint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Taint { key: self.key.to_string(), value: self.value.to_string(), effect: self.effect }.fmt(f)
    }
}
