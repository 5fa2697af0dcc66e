//! What was confirmed is what happens.

use crate::support::*;

fn ask_to_scale(herd: &Herd, size: &str) -> String {
    herd.submit("/groups/web/scale", &herd.page("/groups/web"), &[("size", size)]).text
}

fn web(size: u32, more: Value) -> Herd {
    let herd = Herd::simulated("");
    herd.create("web", more);
    herd.resize("web", size);
    until("the nodes", || herd.list("/vms?phase=Ready").len() == size as usize);
    herd
}

#[test]
fn a_group_that_has_grown_is_not_deleted_on_the_old_word() {
    let herd = web(1, json!({}));
    let page = herd.page("/groups/web/delete");
    herd.resize("web", 3);
    herd.settled("web", 3);
    let again = herd.submit("/groups/web/delete", &page, &[]);
    assert!(again.text.contains("has changed") && again.text.contains("VMs: 3"), "{}", again.text);
    assert_eq!(herd.target("web"), 3);
    assert_eq!(herd.submit("/groups/web/delete", &again.text, &[]).status, 303);
    until("the group to go", || herd.list("/node-groups").is_empty());
}

#[test]
fn a_scale_down_never_raises_the_target() {
    let herd = web(4, json!({}));
    let page = ask_to_scale(&herd, "3");
    herd.resize("web", 1);
    let again = herd.submit("/groups/web/scale", &page, &[]).text;
    assert_eq!(herd.target("web"), 1);
    assert!(again.contains("from 1 to 3") && !again.contains("Scale down"), "{again}");
}

#[test]
fn a_paused_group_shows_what_goes_at_its_resumption() {
    let herd = web(3, json!({}));
    herd.post("/node-groups/web/pause");
    let page = ask_to_scale(&herd, "1");
    assert!(page.contains("VMs: 2") && page.contains("once the group is resumed"), "{page}");
    assert_eq!(herd.submit("/groups/web/scale", &page, &[]).status, 303);
    let page = herd.submit("/groups/web/resume", &herd.page("/groups/web"), &[]).text;
    assert!(page.contains("VMs: 2"), "{page}");
    assert_eq!(herd.submit("/groups/web/resume", &page, &[]).status, 303);
    assert!(!page.contains(&name(&herd.settled("web", 1)[0])));
}

#[test]
fn a_vms_deletion_promises_only_the_target_that_follows() {
    let herd = web(1, json!({"minSize": 1, "warmPool": 1}));
    let spare = name(&herd.pooled("web", 1, 1)[0]);
    assert!(herd.page(&format!("/vms/{spare}/delete")).contains("target stays as it is"));
    assert!(!herd.cli(&format!("delete {spare} --dry-run"), "").unwrap().contains("lowering"));
    let path = format!("/vms/{}/delete", name(&herd.list("/vms?phase=Ready")[0]));
    let refused = herd.anonymous("GET", &path).bearer_auth(TOKEN).reply();
    assert!(refused.status >= 400 && refused.text.contains("minSize"), "{}", refused.text);
    herd.patch("web", json!({"minSize": 0}));
    assert!(herd.page(&path).contains("from 1 to 0"));
}
