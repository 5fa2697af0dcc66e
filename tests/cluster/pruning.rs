//! `apply --prune` costs no nodes that the files did not ask to lose.

use crate::{
    herd, remove,
    support::{lab::*, *},
};

fn with_groups(more: &str, sizes: &[(&str, u32)]) -> Herd {
    let herd = herd("", more);
    for (name, size) in sizes {
        herd.create(name, json!({"labels": {"tier": name}}));
        herd.resize(name, *size);
        herd.settled(name, *size as usize);
    }
    herd
}

/// The group `old` of [`with_groups`], under another name and with `more` changed.
fn renamed(old: &str, new: &str, more: Value) -> Value {
    let mut definition = group(new, json!({"labels": {"tier": old}}));
    json_patch::merge(&mut definition, &more);
    definition
}

fn nodes(group: &str) -> usize {
    traces(&format!("{group}-")).iter().filter(|trace| trace.starts_with("node")).count()
}

#[test]
fn a_rename_with_another_edit_keeps_the_size_within_the_new_maximum() {
    let herd = with_groups("", &[("first", 5)]);
    let file = renamed("first", "second", json!({"maxSize": 8})).to_string();
    let foreseen = herd.cli("apply --prune --dry-run -f -", &file).unwrap();
    assert!(foreseen.contains("group second: target 5, taken over from first (dry run)"), "{foreseen}");
    let diff = herd.cli("diff --prune -f -", &file).unwrap_err();
    assert!(diff.contains("+ targetSize: 5") && diff.contains("taken over from first"), "{diff}");
    assert_eq!(names(&herd.list("/node-groups")), ["first"]);

    herd.cli("apply --prune --wait -f -", &file).unwrap();
    assert_eq!([nodes("first"), nodes("second")], [0, 5]);

    let file = renamed("first", "third", json!({"maxSize": 2})).to_string();
    let said = herd.cli("apply --prune --wait -f -", &file).unwrap();
    assert!(said.contains("target 2, taken over from second, whose 5 is above the new maxSize"), "{said}");
    assert_eq!([nodes("second"), nodes("third")], [0, 2]);
    remove(&herd, "third");
}

#[test]
fn several_renames_keep_their_sizes_or_are_refused_before_anything_is_applied() {
    let herd = with_groups("", &[("left", 2), ("right", 1)]);
    let file = json!([renamed("right", "east", json!({})), renamed("left", "west", json!({}))]).to_string();
    herd.cli("apply --prune --wait -f -", &file).unwrap();
    assert_eq!([nodes("west"), nodes("east")], [2, 1]);

    let edited = renamed("left", "north", json!({"maxSize": 8}));
    let file = json!([edited, renamed("right", "south", json!({}))]).to_string();
    for command in ["apply --prune --wait", "apply --prune --dry-run", "diff --prune"] {
        let said = herd.cli(&format!("{command} -f -"), &file).unwrap_err();
        assert!(said.contains("from 3 nodes to 1") && said.contains("--allow-fewer-nodes"), "{said}");
    }
    assert_eq!(names(&herd.list("/node-groups")), ["east", "west"]);

    herd.cli("apply --prune --allow-fewer-nodes --wait -f -", &file).unwrap();
    assert_eq!(["west", "east", "north", "south"].map(nodes), [0, 0, 0, 1]);

    // A prune that creates nothing is no rename, and needs no flag.
    herd.cli("apply --prune --wait -f -", &edited.to_string()).unwrap();
    assert_eq!(nodes("south"), 0);
    remove(&herd, "north");
}

#[test]
fn a_rename_that_the_policy_has_no_room_for_creates_no_group() {
    let herd = with_groups("[policy]\nmax_nodes = 3", &[("full", 2)]);
    let file = renamed("full", "twin", json!({})).to_string();
    let said = herd.cli("apply --prune --wait -f -", &file).unwrap_err();
    assert!(said.contains("nothing was applied") && said.contains("max_nodes"), "{said}");
    assert_eq!(names(&herd.list("/node-groups")), ["full"]);
    remove(&herd, "full");
}
