//! Nodes that say which host they run on.

use crate::{
    herd, remove, scaled,
    support::{lived_in::await_pods, *},
};

const HOST: &str = "nodeherd.io/host";
const ZONE: &str = "topology.kubernetes.io/zone";

fn label(node: &str, key: &str) -> Value {
    lab::object(&format!("node {node}"))["metadata"]["labels"][key].clone()
}

#[test]
fn pods_that_spread_over_hosts_get_a_node_on_each() {
    let selector = json!({"matchLabels": {"app": "web"}});
    let spread = json!({"maxSkew": 1, "minDomains": 3, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector});
    let apart = json!({"requiredDuringSchedulingIgnoredDuringExecution": [{"topologyKey": HOST, "labelSelector": selector}]});
    for rule in
        [json!({"topologySpreadConstraints": [spread]}), json!({"affinity": {"podAntiAffinity": apart}})]
    {
        let herd = herd("hosts = ['h1', 'h2', 'h3']", "");
        herd.create("apart", scaled("10m", json!({"machineType": "large"})));
        let mut deployment = lab::workload("Deployment", "web", "apart");
        json_patch::merge(&mut deployment, &json!({"spec": {"replicas": 3, "template": {"spec": rule}}}));
        lab::apply(deployment);
        await_pods("web", 3);
        let mut hosts: Vec<_> = lab::running_on("web").iter().map(|node| text(&label(node, HOST))).collect();
        hosts.sort();
        assert_eq!((hosts.join(" "), herd.events("Launching").len()), ("h1 h2 h3".into(), 3));
        lab::kubectl("delete deployment web --cascade=foreground");
        remove(&herd, "apart");
    }
}

#[test]
fn the_zone_label_names_the_host_or_is_left_to_an_add_on() {
    let mut herd = herd("hosts = ['h1', 'h2']\nzone_label = 'host'", &sim_zone("b", "zone_label = 'none'"));
    herd.create("placed", json!({"minSize": 2, "zones": ["a", "b"]}));
    let mut vms = herd.settled("placed", 2);
    vms.sort_by_key(|vm| text(&vm["zone"]));
    let [by_host, by_add_on] = [name(&vms[0]), name(&vms[1])];
    assert_eq!([label(&by_host, ZONE), label(&by_add_on, ZONE)], [json!("h1"), Value::Null]);

    lab::kubectl(&format!("label node {by_add_on} {ZONE}=theirs"));
    herd.edit_machine(&vms[0], json!({"host": "h2"}));
    until("the labels to follow the machine", || [HOST, ZONE].iter().all(|key| label(&by_host, key) == "h2"));
    herd.patch("placed", json!({"labels": {"tier": "web"}}));
    until("a later edit of the Node", || label(&by_add_on, "tier") == "web");
    assert_eq!(label(&by_add_on, ZONE), "theirs");

    herd.stop();
    herd.configure(
        &[lab::cluster(), sim_zone("a", "hosts = ['h1', 'h2']"), sim_zone("b", "zone_label = 'none'")]
            .concat(),
    );
    herd.run();
    until("the label to name the zone", || label(&by_host, ZONE) == "a");
    assert_eq!(herd.events("Relabelled").len(), 1);

    herd.stop();
    herd.configure(
        &[
            lab::cluster(),
            sim_zone("a", "hosts = ['h1', 'h2']\nzone_label = 'none'"),
            sim_zone("b", "zone_label = 'none'"),
        ]
        .concat(),
    );
    herd.run();
    herd.patch("placed", json!({"labels": {"tier": "db"}}));
    until("a later edit of the Node", || label(&by_host, "tier") == "db");
    assert_eq!((label(&by_host, ZONE), herd.events("Relabelled").len()), (json!("a"), 1));
    remove(&herd, "placed");
}
