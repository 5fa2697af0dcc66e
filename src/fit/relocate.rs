//! Whether the pods of a node fit on the others.

use super::{Map, NodeId, ShapeId, SharedShape, Simulation};

/// Empties nodes one after another, so that no two count on the same room.
pub struct Mover {
    /// The nodes that may take pods, in the order in which they are tried.
    targets: Vec<NodeId>,
    /// Where each shape last found room.
    cursors: Map<ShapeId, usize>,
    /// Shapes that fit nowhere, and the one node that they were not tried on.
    stuck: Map<ShapeId, NodeId>,
}

pub(crate) type Moves = Vec<(ShapeId, NodeId)>;

impl Mover {
    pub fn new(targets: Vec<NodeId>) -> Self {
        Self { targets, cursors: Map::default(), stuck: Map::default() }
    }

    /// Takes the node out, moves `pods` and gives where they went; or changes nothing, and gives the index of
    /// a pod that has nowhere to go.
    pub fn vacate(
        &mut self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[&SharedShape],
    ) -> Result<Vec<NodeId>, usize> {
        Ok(self.move_pods(simulation, node, pods)?.into_iter().map(|(_, node)| node).collect())
    }

    /// As [`Self::vacate`], with each pod's shape.
    pub(crate) fn move_pods(
        &mut self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[&SharedShape],
    ) -> Result<Moves, usize> {
        move_all(simulation, node, pods, true, |simulation, shape, is_first| {
            if let Some(untried) = self.stuck.get(&shape) {
                return simulation.fits(shape, *untried).then_some(*untried);
            }
            let cursor = self.cursors.entry(shape).or_default();
            let targets = &self.targets;
            let found =
                (*cursor..targets.len()).chain(0..*cursor).find(|at| simulation.fits(shape, targets[*at]));
            if found.is_none() && is_first && !simulation.minds_others(shape) && targets.contains(&node) {
                self.stuck.insert(shape, node);
            }
            *cursor = found?;
            Some(targets[*cursor])
        })
    }

    /// As [`Self::vacate`], but changes nothing, and assumes the worst of the scheduler: small pods come
    /// first, and each takes the emptiest node.
    pub fn check_worst_case(
        &self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[&SharedShape],
    ) -> Result<(), usize> {
        let moves = move_all(simulation, node, pods, false, |simulation, shape, _| {
            let emptiness =
                |node: NodeId| simulation.free(node).weight() / simulation.host(node).allocatable.weight();
            let fitting = self.targets.iter().copied().filter(|node| simulation.fits(shape, *node));
            fitting.max_by(|a, b| emptiness(*a).total_cmp(&emptiness(*b)))
        })?;
        Mover::move_back(simulation, node, moves);
        Ok(())
    }

    /// As [`Self::check_worst_case`], while the pods of `earlier` moves are evicted too. The error may be the index of one of those.
    pub(crate) fn check_worst_case_beside(
        &self,
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[&SharedShape],
        earlier: &Moves,
    ) -> Result<(), usize> {
        let others: Vec<_> =
            earlier.iter().map(|(shape, _)| simulation.shapes[*shape].shape.clone()).collect();
        earlier.iter().rev().for_each(|(shape, target)| simulation.unplace(*shape, *target, 1));
        let result =
            self.check_worst_case(simulation, node, &pods.iter().copied().chain(&others).collect::<Vec<_>>());
        earlier.iter().for_each(|(shape, target)| simulation.place(*shape, *target, 1));
        result
    }

    /// Takes the node out and puts all of its `pods` on `target`; or changes nothing, and gives a pod that does not fit.
    pub(crate) fn move_onto(
        simulation: &mut Simulation,
        node: NodeId,
        pods: &[&SharedShape],
        target: NodeId,
    ) -> Result<Moves, usize> {
        move_all(simulation, node, pods, true, |simulation, shape, _| {
            simulation.fits(shape, target).then_some(target)
        })
    }

    pub(crate) fn move_back(simulation: &mut Simulation, node: NodeId, moves: Moves) {
        moves.into_iter().rev().for_each(|(shape, target)| simulation.unplace(shape, target, 1));
        simulation.set_present(node, true);
    }
}

/// `find` is also told whether the pod is the first to move.
fn move_all(
    simulation: &mut Simulation,
    node: NodeId,
    pods: &[&SharedShape],
    largest_first: bool,
    mut find: impl FnMut(&Simulation, ShapeId, bool) -> Option<NodeId>,
) -> Result<Moves, usize> {
    let sign = if largest_first { -1.0 } else { 1.0 };
    let mut order: Vec<_> = pods.iter().map(|pod| pod.requests.weight() * sign).zip(0..).collect();
    let follows = |index: usize| !pods[index].affinity.is_empty();
    order.sort_by(|a, b| follows(a.1).cmp(&follows(b.1)).then(a.0.total_cmp(&b.0)));
    simulation.set_present(node, false);
    let mut moves = Moves::new();
    for (_, index) in order {
        let shape = simulation.prepare(pods[index]);
        let Some(target) = find(simulation, shape, moves.is_empty()) else {
            Mover::move_back(simulation, node, moves);
            return Err(index);
        };
        simulation.place(shape, target, 1);
        moves.push((shape, target));
    }
    Ok(moves)
}
