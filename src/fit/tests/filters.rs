use serde_json::json;

use super::{add, node, plain, pod, spread_over_zones, with_affinity};
use crate::{
    fit::{
        Host,
        Predicate::{self, *},
        RefusalType, SharedShape, Simulation, Surroundings,
    },
    model::{HOSTNAME_LABEL, Labels, Taint, TaintEffect, ZONE_LABEL},
};

/// For each node with its pods: the filter that refuses `pod` there.
fn refusals<const N: usize>(
    pod: &SharedShape,
    nodes: [(Host, &[&SharedShape]); N],
) -> [Option<Predicate>; N] {
    let surroundings = Surroundings::default();
    let mut simulation = Simulation::new(&surroundings);
    let nodes = nodes.map(|(host, pods)| add(&mut simulation, host, pods));
    let shape = simulation.prepare(pod);
    nodes.map(|node| {
        let refusal = simulation.refusal(shape, node, false);
        assert_eq!(simulation.fits(shape, node), refusal.is_none());
        refusal.map(|refusal| refusal.predicate)
    })
}

fn tainted(effect: TaintEffect) -> Host {
    let taint = Taint { key: "gpu".into(), value: "yes".into(), effect };
    Host::new("a", &Labels::new(), &[taint], node("a", "x", 1.0).allocatable)
}

#[test]
fn a_pod_fits_to_the_last_millicore() {
    let (fitting, too_large) = (plain("400m"), plain("401m"));
    let found =
        refusals(&plain("600m"), [(node("a", "x", 1.0), &[&fitting]), (node("b", "x", 1.0), &[&too_large])]);
    assert_eq!(found, [None, Some(NodeResourcesFit)]);
}

#[test]
fn only_hard_taints_that_are_not_tolerated_keep_a_pod_out() {
    let on_each = |tolerations| {
        let effects = [TaintEffect::NoSchedule, TaintEffect::NoExecute, TaintEffect::PreferNoSchedule];
        refusals(
            &pod("1m", json!({"tolerations": tolerations})),
            effects.map(|effect| (tainted(effect), &[][..])),
        )
    };
    let refused = Some(TaintToleration);
    assert_eq!(on_each(json!([])), [refused, refused, None]);
    assert_eq!(on_each(json!([{"key": "gpu", "value": "no"}])), [refused, refused, None]);
    assert_eq!(
        on_each(json!([{"key": "gpu", "value": "yes", "effect": "NoSchedule"}])),
        [None, refused, None]
    );
    assert_eq!(on_each(json!([{"operator": "Exists"}])), [None; 3]);
}

#[test]
fn a_cordon_can_be_tolerated() {
    let cordoned = || [(Host { is_cordoned: true, ..node("a", "x", 1.0) }, &[][..])];
    assert_eq!(refusals(&plain("1m"), cordoned()), [Some(NodeUnschedulable)]);
    assert_eq!(refusals(&pod("1m", json!({"tolerations": [{"operator": "Exists"}]})), cordoned()), [None]);
}

#[test]
fn a_node_must_match_the_selector_and_one_affinity_term() {
    let named =
        |name| json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [name]}]});
    let required = json!({"nodeSelectorTerms": [named("a"), named("b")]});
    let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}});
    let choosy = pod("1m", json!({"nodeSelector": {ZONE_LABEL: "x"}, "affinity": affinity}));
    let nodes = [("b", "x"), ("a", "y"), ("c", "x")].map(|(name, zone)| (node(name, zone, 1.0), &[][..]));
    assert_eq!(refusals(&choosy, nodes), [None, Some(NodeAffinity), Some(NodeAffinity)]);
}

#[test]
fn host_ports_clash_only_on_one_protocol_and_address() {
    let on = |protocol, address| {
        let port = json!({"containerPort": 80, "hostPort": 80, "protocol": protocol, "hostIP": address});
        pod("1m", json!({"containers": [{"name": "main", "ports": [port]}]}))
    };
    let (udp, elsewhere, everywhere) = (on("UDP", "10.0.0.1"), on("TCP", "10.0.0.2"), on("TCP", "0.0.0.0"));
    let found = refusals(
        &on("TCP", "10.0.0.1"),
        [
            (node("a", "x", 1.0), &[&udp]),
            (node("b", "x", 1.0), &[&elsewhere]),
            (node("c", "x", 1.0), &[&everywhere]),
        ],
    );
    assert_eq!(found, [None, None, Some(NodePorts)]);
}

#[test]
fn rules_about_other_pods_count_the_whole_zone() {
    let beside = |running: &SharedShape, pod: &SharedShape| {
        refusals(
            pod,
            [(node("a", "x", 1.0), &[running]), (node("b", "x", 1.0), &[]), (node("c", "y", 1.0), &[])],
        )
    };
    let (other, apart) = (plain("1m"), with_affinity("podAntiAffinity", ZONE_LABEL));
    let (skew, affinity) = (Some(PodTopologySpread), Some(InterPodAffinity));
    assert_eq!(beside(&other, &spread_over_zones()), [skew, skew, None]);
    assert_eq!(beside(&other, &with_affinity("podAffinity", ZONE_LABEL)), [None, None, affinity]);
    assert_eq!(beside(&other, &apart), [affinity, affinity, None]);
    assert_eq!(beside(&apart, &other), [affinity, affinity, None], "anti-affinity holds both ways");
}

#[test]
fn the_first_pod_of_its_kind_needs_no_company() {
    assert_eq!(refusals(&with_affinity("podAffinity", ZONE_LABEL), [(node("a", "x", 1.0), &[])]), [None]);
}

#[test]
fn a_missing_claim_fits_nowhere_and_what_is_not_simulated_is_said() {
    let surroundings = Surroundings::default();
    let mut simulation = Simulation::new(&surroundings);
    let mut verdict = |spec| {
        let shape = simulation.prepare(&pod("1m", spec));
        simulation.refusal_everywhere(shape).map(|refusal| refusal.kind)
    };
    assert_eq!(verdict(json!({})), None);
    assert_eq!(
        verdict(json!({"volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}]})),
        Some(RefusalType::NotSchedulable)
    );
    assert_eq!(
        verdict(json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]})),
        Some(RefusalType::Internal)
    );
}
