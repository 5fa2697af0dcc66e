//! The steps that depend on a cluster's past. `tests/cluster/resources.rs` has the rest.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    objects::{FINALIZER, Listing, NodeGroup, Past, UserData, Watched},
    step::{Facts, Step, is_cleanup},
};
use crate::{
    model::{Definition, FailureCode, Group, ResourceLink, SecretKey, fingerprint, reread},
    service::Release,
};

const NOON: &str = "2026-01-01T12:00:00Z";

fn resource(more: Value) -> NodeGroup {
    let mut resource = json!({"metadata": {"name": "a", "uid": "first", "generation": 5, "finalizers": [FINALIZER]},
        "spec": {"cloudInitSecret": {"name": "users", "key": "data"}}});
    json_patch::merge(&mut resource, &more);
    reread(&resource).unwrap()
}

fn secrets(version: u64) -> Listing<UserData> {
    let secret =
        UserData { name: "users".into(), version: Some(version), data: [("data".into(), Vec::new())].into() };
    Listing::Whole([(secret.key(), Arc::new(secret))].into())
}

/// For a group that has accepted generation 5 of the resource `first`, with version 100 of its Secret.
fn step(resource: &NodeGroup, secrets: &Listing<UserData>) -> Option<Step> {
    let secret = Some(SecretKey { name: "users".into(), key: "data".into() });
    let link = ResourceLink {
        uid: "first".into(),
        generation: 5,
        spec_hash: fingerprint(&self::resource(json!({})).spec),
        replicas: None,
        secret,
        secret_version: Some(100),
    };
    let now = Timestamp::UNIX_EPOCH;
    let group = Group { resource: Some(link), ..Group::new(Definition::default(), now) };
    Facts {
        resource,
        group: Some(&group),
        is_unconfirmed: false,
        secrets,
        secrets_namespace: "herd",
        refusal: None,
        now,
    }
    .next_step()
}

#[test]
fn what_has_gone_back_in_time_is_not_applied() {
    let at = |generation: i64, version| {
        step(&resource(json!({"metadata": {"generation": generation}})), &secrets(version))
    };
    assert!(matches!(at(5, 100), Some(Step::Report(_))));
    assert!(matches!([at(6, 100), at(5, 101)], [Some(Step::Declare(_)), Some(Step::Declare(_))]));
    let edited_since = step(&resource(json!({"spec": {"maxSize": 7}})), &secrets(100));
    for restored in [at(4, 100), at(5, 99), at(6, 99), edited_since] {
        assert_eq!(restored, Some(Step::Release(Release::Restored)));
    }
}

#[test]
fn an_unseen_secret_is_not_an_empty_one() {
    let down = Listing::Failed(FailureCode::ClusterUnreachable.because("no answer"));
    let edited = resource(json!({"metadata": {"generation": 6}}));
    assert_eq!([step(&edited, &Listing::Pending), step(&edited, &down)], [None, None]);
}

#[test]
fn only_the_deletion_of_its_own_resource_deletes_a_group() {
    let deleted = |mut metadata: Value| {
        metadata["deletionTimestamp"] = NOON.into();
        let mut deleted = resource(json!({"metadata": metadata}));
        deleted.succeed(&resource(json!({})));
        deleted
    };
    let then = |resource: NodeGroup| step(&resource, &secrets(100)).unwrap();
    assert_eq!(then(deleted(json!({}))), Step::Delete);
    assert_eq!(then(deleted(json!({"uid": "second"}))), Step::Release(Release::Missing));
    let unwatched = NodeGroup { past: Past::default(), ..deleted(json!({})) };
    let mut edited_since = deleted(json!({}));
    edited_since.succeed(&unwatched);
    for resource in [unwatched, edited_since] {
        assert_eq!(then(resource), Step::Release(Release::Unwatched));
    }
    let (orphaned, mut collected) =
        (deleted(json!({"finalizers": [FINALIZER, "orphan"]})), deleted(json!({})));
    collected.succeed(&orphaned);
    let misspelt = deleted(json!({"annotations": {"nodeherd.io/keep-group": "Yes"}}));
    for kept in [orphaned, collected, misspelt, deleted(json!({"finalizers": ["foregroundDeletion"]}))] {
        assert_eq!(then(kept), Step::Release(Release::Kept));
    }

    let with = |definition: Value| is_cleanup(&deleted(json!({})), Some(&reread(&definition).unwrap()));
    let (morning, evening) = ("2026-01-01T08:00:00Z", "2026-01-01T20:00:00Z");
    assert!(!with(json!({"creationTimestamp": morning})));
    assert!(with(json!({"creationTimestamp": morning, "deletionTimestamp": NOON})));
    assert!(with(json!({"creationTimestamp": evening})) && is_cleanup(&deleted(json!({})), None));
}
