//! Decides which new group takes over which pruned group's size, and whether nodes would be lost. No I/O.

use std::fmt;

use serde_json::Value;

/// A group that is to be created, or one that is to be pruned.
pub struct Outline {
    pub name: String,
    pub target: u32,
    /// Its definition without the name, as pairs of a path and a value.
    pub fields: Vec<(String, Value)>,
}

pub struct Created {
    pub outline: Outline,
    /// The highest target that it may be handed. There is none if its file sets the target itself.
    pub max_size: Option<u32>,
}

/// The sum of some groups' targets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub before: u32,
    pub after: u32,
}

#[derive(Debug, PartialEq)]
pub struct Handover {
    pub from: String,
    pub to: String,
    pub size: u32,
    pub former_size: u32,
}

#[derive(Debug, PartialEq)]
pub struct Loss {
    /// The pruned groups that have nodes, and that no new group stands for.
    pub groups: Vec<String>,
    pub totals: Totals,
}

#[derive(Debug, Default, PartialEq)]
pub struct Renames {
    pub handovers: Vec<Handover>,
    /// It may be a rename that was not recognised, so it needs the user's word.
    pub loss: Option<Loss>,
}

/// `kept` is for the groups that exist and that the files name.
pub fn plan(pruned: &[Outline], created: &[Created], kept: Totals) -> Renames {
    let mut handovers = Vec::new();
    let mut without_heir = Vec::new();
    for old in pruned.iter().filter(|old| old.target > 0) {
        match heir_of(old, pruned, created) {
            Some(new) => handovers.extend(handover(old, new)),
            None => without_heir.push(old.name.clone()),
        }
    }
    let final_target = |new: &Created| {
        let handed = handovers.iter().find(|handover| handover.to == new.outline.name);
        handed.map_or(new.outline.target, |handover| handover.size)
    };
    let totals = Totals {
        before: kept.before + pruned.iter().map(|old| old.target).sum::<u32>(),
        after: kept.after + created.iter().map(final_target).sum::<u32>(),
    };
    let is_loss = !created.is_empty() && !without_heir.is_empty() && totals.after < totals.before;
    Renames { handovers, loss: is_loss.then_some(Loss { groups: without_heir, totals }) }
}

/// Among several groups, only a definition that one old and one new group alone have shows a rename.
fn heir_of<'a>(old: &Outline, pruned: &[Outline], created: &'a [Created]) -> Option<&'a Created> {
    if let ([_], [only]) = (pruned, created) {
        return Some(only);
    }
    let has_twin = pruned.iter().any(|other| other.name != old.name && other.fields == old.fields);
    let alike: Vec<_> = created.iter().filter(|new| new.outline.fields == old.fields).collect();
    match alike[..] {
        [only] if !has_twin => Some(only),
        _ => None,
    }
}

/// The new group ends at the size that the same edits would have left the old one with.
fn handover(old: &Outline, new: &Created) -> Option<Handover> {
    let size = old.target.min(new.max_size?);
    let is_news = size > new.outline.target || size < old.target;
    is_news.then(|| Handover {
        from: old.name.clone(),
        to: new.outline.name.clone(),
        size,
        former_size: old.target,
    })
}

impl fmt::Display for Handover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "target {}, taken over from {}", self.size, self.from)?;
        if self.size < self.former_size {
            write!(f, ", whose {} is above the new maxSize", self.former_size)?;
        }
        Ok(())
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "the groups would go from {} nodes to {}, because no new group takes over the size of {}; \
             rename one group at a time, or add --allow-fewer-nodes to `apply --prune`",
            self.totals.before,
            self.totals.after,
            self.groups.join(", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn old(name: &str, kind: &str, target: u32) -> Outline {
        Outline { name: name.into(), target, fields: vec![("machineType".into(), kind.into())] }
    }

    fn new(name: &str, kind: &str, target: u32) -> Created {
        Created { outline: old(name, kind, target), max_size: Some(10) }
    }

    #[test]
    fn twins_are_not_paired_by_a_guess() {
        let pruned = [old("a", "small", 3), old("b", "small", 1)];
        let renames = plan(&pruned, &[new("c", "small", 0), new("d", "small", 0)], Totals::default());
        assert_eq!(renames.handovers, []);
        assert_eq!(renames.loss.unwrap().totals, Totals { before: 4, after: 0 });
    }

    #[test]
    fn a_size_from_the_file_stands() {
        let with_replicas = Created { max_size: None, ..new("b", "small", 2) };
        assert_eq!(plan(&[old("a", "small", 5)], &[with_replicas], Totals::default()), Renames::default());
        assert_eq!(
            plan(&[old("a", "small", 5)], &[new("b", "large", 7)], Totals::default()),
            Renames::default()
        );
    }

    #[test]
    fn a_split_needs_as_many_nodes_in_all_the_applied_groups() {
        let loss = |kept| plan(&[old("a", "small", 5)], &[new("b", "x", 2), new("c", "y", 2)], kept).loss;
        assert_eq!(loss(Totals { before: 1, after: 1 }).unwrap().totals, Totals { before: 6, after: 5 });
        assert_eq!(loss(Totals { before: 1, after: 2 }), None);
    }

    #[test]
    fn an_empty_group_is_no_loss_beside_one_that_shrinks() {
        let created = [new("b", "x", 0), new("c", "y", 0)];
        assert_eq!(
            plan(&[old("a", "small", 0)], &created, Totals { before: 5, after: 2 }),
            Renames::default()
        );
    }
}
