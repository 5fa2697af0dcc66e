//! The dashboard's pages, with a real cluster behind them.

use crate::{
    herd, remove,
    support::{lab::*, *},
};

/// One node with one pod, which its budget holds. Gives the VM's name and the pod's.
fn guarded_node(herd: &Herd, app: &str) -> (String, String) {
    herd.create(app, json!({}));
    herd.resize(app, 1);
    let vm = name(&herd.settled(app, 1)[0]);
    apply(workload("Deployment", app, app));
    apply(budget(app, 1));
    until("the pod to run", || running_on(app) == [&*vm]);
    let pod = format!("default/{}", text(&objects(&format!("pods -l app={app}"))[0]["metadata"]["name"]));
    until("nodeherd to see it", || herd.page(&format!("/vms/{vm}")).contains(&pod));
    (vm, pod)
}

fn clean_up(herd: &Herd, app: &str) {
    kubectl(&format!("delete deployment/{app} pdb/{app}-budget --wait=false"));
    remove(herd, app);
}

#[test]
fn a_confirmation_names_the_budget_that_blocks_and_only_force_passes_it() {
    let herd = herd("", "");
    let (vm, pod) = guarded_node(&herd, "asked");
    let delete = format!("/vms/{vm}/delete");
    until("the budget to show", || herd.page(&delete).contains("asked-budget"));
    let mut pages =
        vec![herd.submit("/groups/asked/scale", &herd.page("/groups/asked"), &[("size", "0")]).text];
    for path in [&delete, &format!("/vms/{vm}/stop"), &format!("/vms/{vm}/replace"), "/groups/asked/delete"] {
        pages.push(herd.page(path));
    }
    for page in pages {
        assert!(
            page.contains("What holds them") && page.contains("asked-budget") && page.contains(&pod),
            "{page}"
        );
    }

    assert_eq!(herd.submit(&delete, &herd.page(&delete), &[]).status, 303);
    herd.waiting(&vm, "asked-budget");
    assert_eq!(running_on("asked"), [&*vm]);
    let page = herd.page(&format!("/vms/{vm}"));
    assert!(page.contains("Delete…") && !page.contains("Replace…") && !page.contains("Stop…"), "{page}");
    assert_eq!(herd.submit(&delete, &herd.page(&delete), &[("force", "true")]).status, 303);
    herd.vm_in_phase(&vm, "Deleted");
    clean_up(&herd, "asked");
}

#[test]
fn the_pages_say_what_they_cannot_know_while_the_cluster_is_unreachable() {
    let herd = herd("", "");
    let (vm, pod) = guarded_node(&herd, "dark");
    let delete = format!("/vms/{vm}/delete");
    let asked_before = herd.page(&delete);
    service("stop apiserver");
    until("the overview to say so", || herd.page("/").contains("Cluster: "));
    let pages = [
        ("/", "to look at"),
        ("/zones", "Unreachable"),
        ("/explain", "the cluster cannot be read"),
        ("/groups/dark", &vm),
        ("/groups/dark/edit", "Save"),
        ("/groups/dark/delete", "Pods to evict: unknown"),
        (&format!("/vms/{vm}"), "Unknown while the cluster is unreachable"),
        (&delete, "Pods to evict: unknown"),
        ("/events", "GroupCreated"),
        ("/webhooks", "Recent deliveries"),
    ]
    .map(|(path, words)| (herd.anonymous("GET", path).bearer_auth(TOKEN).reply(), words));
    let confirmed = herd.submit(&delete, &asked_before, &[]);
    // The tests after this one need it, whatever this one finds.
    service("start apiserver");

    for (reply, words) in pages {
        assert!(reply.status == 200 && reply.text.contains(words), "{words}: {}", reply.text);
    }
    assert!(confirmed.text.contains("Nothing has been done"), "{}", confirmed.text);
    until("the pages to recover", || {
        herd.page("/").contains("Everything is fine") && herd.page(&delete).contains(&pod)
    });
    clean_up(&herd, "dark");
}
