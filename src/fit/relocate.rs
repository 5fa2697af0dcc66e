//! Whether the pods of a node fit on the others.

use super::{Map, NodeId, Shape, ShapeId, SharedShape, Simulation, preferences::Standing};

/// Empties nodes one after another, so that no two count on the same room.
pub struct Mover {
    /// The nodes that may take pods, in the order in which they are tried.
    targets: Vec<NodeId>,
    /// Where each shape last found room.
    cursors: Map<ShapeId, usize>,
    /// Shapes that fit nowhere, and the one node that they were not tried on.
    stuck: Map<ShapeId, NodeId>,
}

/// A pod that needs another node.
#[derive(Clone, Debug)]
pub struct Evictee {
    pub shape: SharedShape,
    /// With a standing, it goes only where it is no worse off.
    pub standing: Option<Box<Standing>>,
}

/// Why a node cannot be emptied. Each variant has the index of a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stuck {
    NoRoom(usize),
    /// The pod has room only where it would be worse off.
    WorseOff(usize),
}

pub(crate) type Moves = Vec<(ShapeId, NodeId)>;

impl Evictee {
    pub fn anywhere(shape: SharedShape) -> Self {
        Self { shape, standing: None }
    }
}

impl AsRef<Self> for Evictee {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// One pod's search for a node.
#[derive(Clone, Copy)]
struct Seeker<'s> {
    simulation: &'s Simulation<'s>,
    shape: ShapeId,
    standing: Option<&'s Standing>,
    /// No other pod of its node has moved yet.
    is_first: bool,
}

impl Seeker<'_> {
    fn accepts(&self, node: NodeId) -> bool {
        self.simulation.fits(self.shape, node)
            && self.standing.is_none_or(|standing| self.simulation.keeps_standing(standing, self.shape, node))
    }
}

impl Mover {
    pub fn new(targets: Vec<NodeId>) -> Self {
        Self { targets, cursors: Map::default(), stuck: Map::default() }
    }

    /// The node is back, and has room.
    pub(crate) fn add_target(&mut self, node: NodeId) {
        self.stuck.clear();
        if !self.targets.contains(&node) {
            self.targets.push(node);
        }
    }

    /// Takes the node out, moves `pods` and gives where they went. On an error, nothing has changed.
    pub fn move_pods(
        &mut self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[impl AsRef<Evictee>],
    ) -> Result<Moves, Stuck> {
        move_all(simulation, node, pods, true, |seeker| {
            let Seeker { simulation, shape, standing, is_first } = seeker;
            if let Some(untried) = self.stuck.get(&shape) {
                return seeker.accepts(*untried).then_some(*untried);
            }
            let cursor = self.cursors.entry(shape).or_default();
            let targets = &self.targets;
            let found = (*cursor..targets.len()).chain(0..*cursor).find(|at| seeker.accepts(targets[*at]));
            let goes_by_room = || standing.is_none() && !simulation.minds_others(shape);
            if found.is_none() && is_first && goes_by_room() && targets.contains(&node) {
                self.stuck.insert(shape, node);
            }
            *cursor = found?;
            Some(targets[*cursor])
        })
    }

    /// As [`Self::move_pods`], but changes nothing, and assumes the worst of the scheduler: small pods come
    /// first, and each takes the emptiest node.
    pub fn check_worst_case(
        &self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[impl AsRef<Evictee>],
    ) -> Result<(), Stuck> {
        let moves = self.move_as_worst_case(simulation, node, pods)?;
        Mover::move_back(simulation, node, moves);
        Ok(())
    }

    /// Makes the moves that [`Self::check_worst_case`] tries.
    pub(crate) fn move_as_worst_case(
        &self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[impl AsRef<Evictee>],
    ) -> Result<Moves, Stuck> {
        move_all(simulation, node, pods, false, |seeker| {
            let simulation = seeker.simulation;
            let emptiness =
                |node: NodeId| simulation.free(node).weight() / simulation.host(node).allocatable.weight();
            let fitting = self.targets.iter().copied().filter(|node| seeker.accepts(*node));
            fitting.max_by(|a, b| emptiness(*a).total_cmp(&emptiness(*b)))
        })
    }

    /// Whether [`Self::check_worst_case`] passes while the pods of `earlier` moves are evicted too.
    pub(crate) fn passes_worst_case_beside(
        &self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[impl AsRef<Evictee>],
        earlier: &Moves,
    ) -> bool {
        let other = |(shape, _): &(ShapeId, _)| Evictee::anywhere(simulation.shapes[*shape].shape.clone());
        let others: Vec<_> = earlier.iter().map(other).collect();
        let all: Vec<_> = pods.iter().map(AsRef::as_ref).chain(&others).collect();
        earlier.iter().rev().for_each(|(shape, target)| simulation.unplace(*shape, *target, 1));
        let result = self.check_worst_case(simulation, node, &all);
        earlier.iter().for_each(|(shape, target)| simulation.place(*shape, *target, 1));
        result.is_ok()
    }

    /// As [`Self::move_pods`], with one target.
    pub(crate) fn move_onto(
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[impl AsRef<Evictee>],
        target: NodeId,
    ) -> Result<Moves, Stuck> {
        move_all(simulation, node, pods, true, |seeker| seeker.accepts(target).then_some(target))
    }

    pub(crate) fn move_back(simulation: &mut Simulation, node: NodeId, moves: Moves) {
        moves.into_iter().rev().for_each(|(shape, target)| simulation.unplace(shape, target, 1));
        simulation.set_present(node, true);
    }
}

/// Pods that follow others come after them.
pub(super) fn moving_rank(pod: &Shape, largest_first: bool) -> (bool, i64) {
    let size = (pod.requests.weight() * 1e6) as i64;
    (pod.follows_others(), if largest_first { -size } else { size })
}

fn move_all(
    simulation: &mut Simulation,
    node: NodeId,
    pods: &[impl AsRef<Evictee>],
    largest_first: bool,
    mut find: impl FnMut(Seeker) -> Option<NodeId>,
) -> Result<Moves, Stuck> {
    let mut order: Vec<_> = (0..pods.len()).collect();
    order.sort_by_cached_key(|at| moving_rank(&pods[*at].as_ref().shape, largest_first));
    simulation.set_present(node, false);
    let mut moves = Moves::new();
    for index in order {
        let Evictee { shape, standing } = pods[index].as_ref();
        let shape = simulation.prepare(shape);
        let seeker = Seeker { simulation, shape, standing: standing.as_deref(), is_first: moves.is_empty() };
        let Some(target) = find(seeker) else {
            let has_room = standing.is_some() && find(Seeker { standing: None, ..seeker }).is_some();
            Mover::move_back(simulation, node, moves);
            return Err(if has_room { Stuck::WorseOff(index) } else { Stuck::NoRoom(index) });
        };
        simulation.place(shape, target, 1);
        moves.push((shape, target));
    }
    Ok(moves)
}
