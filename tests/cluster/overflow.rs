//! The whole service on the fakes of Proxmox and Hetzner. The test registers the Nodes that their guests would.

use crate::support::{fake_api::Fake, hetzner::Project, lab::*, proxmox::Pve, *};

fn register(vm: &Value) {
    let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": vm["name"]}, "spec": {"providerID": vm["providerId"]}});
    apply(node);
    let now = format!("{:.0}", jiff::Timestamp::now());
    let status =
        json!({"status": {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}});
    kubectl(&format!("patch node {} --subresource status -p {status}", name(vm)));
}

#[test]
fn a_full_rack_overflows_past_a_sold_out_location_and_rented_servers_go_first() {
    let (rack, cloud) = (Fake::start(Pve::new(&["pve1"])), Fake::start(Project::default()));
    rack.state().hosts.get_mut("pve1").unwrap().memory = 2 * proxmox::GIB;
    cloud.state().sold_out.push("fsn1");
    cloud.lose_reply("POST /servers?");
    let zones =
        [proxmox::zone("a", &rack.url), hetzner::zone("fsn1", &cloud.url), hetzner::zone("hel1", &cloud.url)];
    let herd = Herd::start(&format!("{}{}", least_rights(), zones.concat()));
    herd.create("spill", json!({"zones": ["a", "fsn1", "hel1"], "zoneOrder": "ordered"}));
    herd.resize("spill", 3);
    let booting =
        eventually("three machines", || Some(herd.list("/vms?phase=Booting")).filter(|vms| vms.len() == 3));
    booting.iter().for_each(register);
    until("three nodes", || herd.list("/vms?phase=Ready").len() == 3);

    let rented = booting.iter().find(|vm| vm["zone"] == "hel1").unwrap();
    assert_eq!(
        rented["providerId"],
        format!("hcloud://{}", cloud.state().named(&name(rented)).unwrap()["id"])
    );
    for id in [text(&rented["providerId"]), format!("hetzner://spill/object?type=node&name={}", name(rented))]
    {
        let found = herd.request("GET", "/vms").query(&[("providerId", id)]).reply().ok();
        assert_eq!(found["items"][0]["name"], rented["name"]);
    }

    herd.resize("spill", 2);
    until("the rented server to go", || cloud.state().servers.is_empty());
    assert_eq!(rack.state().load(), [2]);
    herd.request("DELETE", "/node-groups/spill").reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
    assert_eq!((rack.state().trace("spill"), traces("spill")), (None, vec![]));
}

#[test]
fn a_k3s_agent_gets_a_token_of_its_own_group_and_the_hash_of_the_ca_file() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use sha2::{Digest, Sha256};
    let cloud = Fake::start(Project::default());
    let herd = Herd::start(&format!(
        "{}join = 'k3s'\nendpoint = 'https://server'\n{}",
        least_rights(),
        hetzner::zone("fsn1", &cloud.url)
    ));
    herd.create("agent", json!({"zones": ["fsn1"], "minSize": 1}));
    let server = eventually("a server", || cloud.state().servers.values().next().cloned());
    let user_data = nodeherd::internals::model::CloudConfig::parse(&text(&server["request"]["user_data"]))
        .unwrap()
        .as_json();
    let config: Value =
        serde_json::from_slice(&STANDARD.decode(text(&user_data["write_files"][0]["content"])).unwrap())
            .unwrap();
    let authority = text(&object("configmap kube-root-ca.crt")["data"]["ca.crt"]);
    assert!(text(&config["token"]).starts_with(&format!("K10{}::", hex::encode(Sha256::digest(authority)))));
    assert_eq!(config["server"], "https://server:6443");
    let token = &objects(&format!("secrets -n kube-system -l nodeherd.io/vm={}", name(&server)))[0];
    assert_eq!(
        token["data"]["auth-extra-groups"],
        STANDARD.encode("system:bootstrappers:k3s:default-node-token")
    );
    herd.request("DELETE", "/node-groups/agent").reply().ok();
    until("the group to go", || herd.list("/node-groups").is_empty());
}
