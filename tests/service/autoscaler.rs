use nodeherd::internals::grpc::wire::*;
use prost::Message;
use tonic::{
    Code,
    transport::{Certificate, ClientTlsConfig, Identity},
};

use crate::support::{autoscaler::*, *};

fn start(zone_a: &str) -> (Herd, Autoscaler) {
    let gpu = "[machine_types.gpu]\ncpus = 8\nmemory = '16Gi'\ndisk = '50Gi'\nprice_per_hour = 2.0\nresources = { 'nvidia.com/gpu' = 2 }";
    let herd = Herd::start(&format!(
        "{SIMULATED}{GRPC}{}[timeouts]\nbackoff = '50ms'\n{gpu}",
        sim_zone("a", zone_a)
    ));
    herd.create("auto", json!({"scaledBy": "clusterAutoscaler", "maxSize": 3}));
    let autoscaler = Autoscaler::connect(&herd, None);
    (herd, autoscaler)
}

fn status(instance: &Instance) -> InstanceStatus {
    instance.status.clone().unwrap()
}

#[test]
fn it_sees_and_sizes_only_its_own_groups() {
    let (herd, autoscaler) = start("");
    herd.create("manual", json!({"minSize": 1}));
    let listed: NodeGroupsResponse = autoscaler.call("NodeGroups", Nothing {}).unwrap();
    assert_eq!(
        listed.node_groups.iter().map(|group| (&*group.id, group.max_size)).collect::<Vec<_>>(),
        [("auto", 3)]
    );
    assert_eq!(autoscaler.resize("manual", 1).unwrap_err().code(), Code::NotFound);
    assert_eq!(autoscaler.resize("auto", 4).unwrap_err().code(), Code::FailedPrecondition);
    autoscaler.resize("auto", 2).unwrap();
    let instances = autoscaler.instances("auto");
    assert_eq!(instances.len(), 2, "listed from the moment of the request");
    herd.settled("auto", 2);
    assert!(autoscaler.instances("auto").iter().all(|instance| status(instance).instance_state == 1));

    let manual = text(&herd.settled("manual", 1)[0]["providerId"]);
    let group_of = |id: &str| {
        let reply: NodeGroupForNodeResponse =
            autoscaler.call("NodeGroupForNode", NodeGroupForNodeRequest { node: Some(node(id)) }).unwrap();
        reply.node_group.map(|group| group.id)
    };
    assert_eq!(
        [&*instances[0].id, &manual, "aws:///i-1", ""].map(group_of),
        [Some("auto".into()), None, None, None]
    );

    assert!(autoscaler.resize("auto", -1).unwrap_err().message().contains("WouldDeleteNodes"));
    assert!(autoscaler.delete("auto", &manual).unwrap_err().message().contains("NodeNotInGroup"));
    for _ in 0..2 {
        autoscaler.delete("auto", &instances[0].id).unwrap();
        assert_eq!(
            autoscaler.about::<NodeGroupTargetSizeResponse>("NodeGroupTargetSize", "auto").target_size,
            1
        );
        herd.settled("auto", 1);
    }
    for rpc in ["Refresh", "Cleanup"] {
        autoscaler.call::<Nothing>(rpc, Nothing {}).unwrap();
    }
    assert_eq!(
        herd.list("/events?actor=cluster-autoscaler")
            .iter()
            .filter(|event| event["reason"] == "Resized")
            .count(),
        2
    );
}

#[test]
fn a_failed_instance_stays_listed_until_the_autoscaler_deletes_it() {
    for (zone, code, class) in
        [("fail = 'join'", "KubeletExited", 99), ("max_memory = '1Mi'", "NoZoneAvailable", 1)]
    {
        let (herd, autoscaler) = start(zone);
        autoscaler.resize("auto", 1).unwrap();
        let failed = eventually("an error", || {
            autoscaler.instances("auto").pop().filter(|instance| status(instance).error_info.is_some())
        });
        let error = status(&failed).error_info.unwrap();
        assert_eq!(
            (status(&failed).instance_state, &*error.error_code, error.instance_error_class),
            (2, code, class)
        );
        herd.holds_for_passes("it is not replaced", || {
            autoscaler.instances("auto") == [failed.clone()] && herd.target("auto") == 1
        });
        autoscaler.delete("auto", &failed.id).unwrap();
        herd.settled("auto", 0);
        assert_eq!(herd.target("auto"), 0);
    }
}

/// Up to 1.34.1.
#[derive(Message)]
struct OldTemplate {
    #[prost(message, tag = 1)]
    node_info: Option<Node>,
}

/// From 1.35.
#[derive(Message)]
struct NewTemplate {
    #[prost(bytes, tag = 2)]
    node_bytes: Vec<u8>,
}

#[derive(Message)]
struct OptionsReply {
    #[prost(message, tag = 1)]
    options: Option<Nothing>,
}

#[test]
fn old_and_new_versions_read_one_template_which_learns_from_a_real_node() {
    let (mut herd, autoscaler) = start("");
    let taint = |key| json!([{"key": key, "effect": "NoSchedule"}]);
    herd.patch("auto", json!({"machineType": "gpu", "labels": {"tier": "ml"}, "taints": taint("gpu"), "startupTaints": taint("wait")}));
    let template = |autoscaler: &Autoscaler| {
        let old = autoscaler.about::<OldTemplate>("NodeGroupTemplateNodeInfo", "auto").node_info.unwrap();
        let new = autoscaler.about::<NewTemplate>("NodeGroupTemplateNodeInfo", "auto").node_bytes;
        assert_eq!(Node::decode(&*new).unwrap(), old);
        old
    };
    let allocatable = |node: Node| {
        ["cpu", "pods", "nvidia.com/gpu"]
            .map(|name| node.status.as_ref().unwrap().allocatable[name].text.clone())
    };
    let first = template(&autoscaler);
    let labels = first.metadata.clone().unwrap().labels;
    assert_eq!(
        ["tier", "nodeherd.io/gpu", "topology.kubernetes.io/zone", "kubernetes.io/arch"]
            .map(|key| &*labels[key]),
        ["ml", "gpu", "a", "amd64"]
    );
    assert_eq!(
        first.spec.clone().unwrap().taints.iter().map(|taint| &*taint.key).collect::<Vec<_>>(),
        ["gpu"]
    );
    assert_eq!(allocatable(first), ["7900m", "110", "2"]);
    assert!(autoscaler.about::<OptionsReply>("NodeGroupGetOptions", "auto").options.is_none());
    assert_eq!(autoscaler.call::<GpuLabelResponse>("GPULabel", Nothing {}).unwrap().label, "nodeherd.io/gpu");
    assert!(
        autoscaler
            .call::<GetAvailableGpuTypesResponse>("GetAvailableGPUTypes", Nothing {})
            .unwrap()
            .gpu_types
            .keys()
            .eq(["gpu"])
    );

    herd.patch("auto", json!({"startupTaints": null}));
    for size in [1, 0] {
        herd.resize("auto", size);
        herd.settled("auto", size as usize);
    }
    herd.kill();
    herd.run();
    assert_eq!(allocatable(template(&Autoscaler::connect(&herd, None)))[0], "8000m");
}

fn host_in_template(herd: &Herd) -> Option<String> {
    let reply = Autoscaler::connect(herd, None).about::<OldTemplate>("NodeGroupTemplateNodeInfo", "auto");
    reply.node_info.unwrap().metadata.unwrap().labels.remove("nodeherd.io/host")
}

/// The simulated zone `a` answers no call until the result is dropped.
fn hang_zone(herd: &Herd) -> std::fs::File {
    std::fs::create_dir_all(herd.path("data/sim/a")).unwrap();
    let identity = std::fs::File::options().create(true).append(true).open(herd.path("data/sim/a/.identity"));
    let identity = identity.unwrap();
    identity.lock().unwrap();
    identity
}

#[test]
fn a_template_has_a_host_before_its_zone_has_answered() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{GRPC}{}", sim_zone("a", "hosts = ['rack1']")));
    let hang = hang_zone(&herd);
    herd.run();
    herd.create("auto", json!({"scaledBy": "clusterAutoscaler"}));
    let asked = std::time::Instant::now();
    assert_eq!(host_in_template(&herd).as_deref(), Some("unknown"));
    assert!(asked.elapsed().as_secs() < 5, "Cluster Autoscaler waits no longer");

    std::thread::spawn(move || {
        std::thread::sleep(std::time::Duration::from_millis(300));
        drop(hang);
    });
    assert_eq!(host_in_template(&herd).as_deref(), Some("rack1"), "it waits for the first listing");

    herd.resize("auto", 1);
    herd.settled("auto", 1);
    herd.kill();
    let _hang = hang_zone(&herd);
    herd.run();
    assert_eq!(host_in_template(&herd).as_deref(), Some("rack1"), "the zone's record has it");
}

#[test]
fn prices_are_the_same_in_old_and_new_fields() {
    let (_herd, autoscaler) = start("");
    let (start, end) = (Some(Time { seconds: 100, nanos: 0 }), Some(Time { seconds: 7300, nanos: 0 }));
    let node = Some(ExternalGrpcNode {
        labels: [("node.kubernetes.io/instance-type".into(), "gpu".into())].into(),
        ..node("")
    });
    for request in [
        PricingNodePriceRequest { node: node.clone(), old_start: start, old_end: end, ..Default::default() },
        PricingNodePriceRequest { node, start, end, ..Default::default() },
    ] {
        assert_eq!(autoscaler.call::<PriceResponse>("PricingNodePrice", request).unwrap().price, 4.0);
    }
    let requests = [("cpu", "500m"), ("nvidia.com/gpu", "1")]
        .map(|(name, text)| (name.into(), Quantity { text: text.into() }))
        .into();
    let pod = Pod {
        spec: Some(PodSpec {
            containers: vec![Container { resources: Some(ResourceRequirements { requests }) }],
        }),
    }
    .encode_to_vec();
    for request in [
        PricingPodPriceRequest { old_pod: pod.clone(), old_start: start, old_end: end, ..Default::default() },
        PricingPodPriceRequest { pod, start, end, ..Default::default() },
    ] {
        assert_eq!(autoscaler.call::<PriceResponse>("PricingPodPrice", request).unwrap().price, 2.0);
    }
}

#[test]
fn only_a_client_with_our_certificate_is_served() {
    let mut herd = Herd::prepare(&format!("{SIMULATED}{GRPC}certs_dir = 'ours'\n{}", sim_zone("a", "")));
    assert!(herd.cli("doctor", "").unwrap_err().contains("FAIL  grpc"));
    for folder in ["ours", "theirs"] {
        herd.cli(&format!("certs --dir {folder} --host 127.0.0.1"), "").unwrap();
    }
    assert!(herd.cli("certs --dir ours --host 127.0.0.1", "").unwrap_err().contains("already"));
    herd.run();
    let read = |name: &str| std::fs::read(herd.path(name)).unwrap();
    let trusting = || ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read("ours/ca.crt")));
    let with = |name: &str| {
        Some(
            trusting()
                .identity(Identity::from_pem(read(&format!("{name}.crt")), read(&format!("{name}.key")))),
        )
    };
    let is_served = |tls| Autoscaler::connect(&herd, tls).call::<Nothing>("Refresh", Nothing {}).is_ok();
    assert_eq!(
        [with("ours/client"), with("theirs/client"), with("ours/server"), Some(trusting()), None]
            .map(is_served),
        [true, false, false, false, false]
    );
}
