use super::{add, node, plain, spread_over_zones, with_affinity};
use crate::{
    fit::{
        Batch, Evictee, Limits, Meters, Mover, Offer, Packer, SharedShape, Simulation, Site, Stuck,
        Surroundings, Template, Wishes,
    },
    model::HOSTNAME_LABEL,
};

fn offer(cpus: f64, price: f64, zones: &[&str], daemons: &[SharedShape]) -> Offer {
    let site = |zone: &&str| Site {
        template: Template::new(node("new", zone, cpus), daemons),
        rank: 0,
        nodes: 0,
        warm: 0,
        is_suspect: false,
        costs: Vec::new(),
        meters: Meters::default(),
    };
    Offer { sites: zones.iter().map(site).collect(), price, ..Offer::default() }
}

/// The offer and the site of each new node, and how many pods are left over. One node of one CPU exists, in zone `x`.
fn pack(offers: Vec<Offer>, limits: Limits, pods: &[(SharedShape, u32)]) -> (Vec<(usize, usize)>, u32) {
    let surroundings = Surroundings::default();
    let mut packer = Packer::new(Simulation::new(&surroundings), offers, limits);
    add(&mut packer.simulation, node("old", "x", 1.0), &[]);
    let batches: Vec<_> = pods.iter().cloned().map(|(shape, count)| Batch { shape, count }).collect();
    let left =
        packer.pack(&batches, &Wishes::default(), true, &|| true).iter().map(|placed| placed.left).sum();
    (packer.added.iter().map(|added| (added.offer, added.site)).collect(), left)
}

fn nodes_added(offer: Offer, pods: &[(SharedShape, u32)]) -> usize {
    let (added, left) = pack(vec![offer], Limits::default(), pods);
    assert_eq!(left, 0);
    added.len()
}

#[test]
fn existing_room_is_used_first_and_large_pods_go_before_small_ones() {
    assert_eq!(nodes_added(offer(1.0, 1.0, &["x"], &[]), &[(plain("500m"), 2)]), 0);
    // In the order given, they would need a third node.
    assert_eq!(nodes_added(offer(1.0, 1.0, &["x"], &[]), &[(plain("400m"), 2), (plain("600m"), 2)]), 1);
}

#[test]
fn daemon_sets_take_their_share_of_each_new_node() {
    assert_eq!(nodes_added(offer(2.0, 1.0, &["x"], &[]), &[(plain("1"), 5)]), 2);
    assert_eq!(nodes_added(offer(2.0, 1.0, &["x"], &[plain("1m")]), &[(plain("1"), 5)]), 4);
}

#[test]
fn each_new_node_has_a_host_name_of_its_own() {
    assert_eq!(
        nodes_added(offer(8.0, 1.0, &["x"], &[]), &[(with_affinity("podAntiAffinity", HOSTNAME_LABEL), 4)]),
        3
    );
}

#[test]
fn the_cheapest_offer_that_fits_is_taken() {
    let offers = || vec![offer(8.0, 9.0, &["x"], &[]), offer(2.0, 1.0, &["x"], &[])];
    assert_eq!(pack(offers(), Limits::default(), &[(plain("2"), 1)]), (vec![(1, 0)], 0));
    assert_eq!(pack(offers(), Limits::default(), &[(plain("3"), 1)]), (vec![(0, 0)], 0));
    assert_eq!(pack(offers(), Limits::default(), &[(plain("9"), 1)]), (vec![], 1));
}

#[test]
fn new_nodes_are_balanced_over_zones_and_stop_at_a_limit() {
    let (mut limits, mut limited) = (Limits::default(), offer(2.0, 1.0, &["x", "y"], &[]));
    let nodes = limits.add(3, "the group is at its maxSize".into());
    limited.sites.iter_mut().for_each(|site| site.costs.push((nodes, 1)));
    assert_eq!(pack(vec![limited], limits, &[(plain("2"), 5)]), (vec![(0, 0), (0, 1), (0, 0)], 2));
}

#[test]
fn spread_pods_get_a_node_in_the_zone_that_lags() {
    let surroundings = Surroundings::default();
    let mut packer = Packer::new(
        Simulation::new(&surroundings),
        vec![offer(1.0, 1.0, &["x", "y"], &[])],
        Limits::default(),
    );
    add(&mut packer.simulation, node("a", "x", 1.0), &[]);
    add(&mut packer.simulation, node("full", "y", 0.0), &[]);
    assert_eq!(
        packer.pack(&[Batch { shape: spread_over_zones(), count: 4 }], &Wishes::default(), true, &|| true)[0]
            .left,
        0
    );
    assert_eq!(packer.added.iter().map(|added| added.site).collect::<Vec<_>>(), [1]);
}

#[test]
fn two_nodes_are_not_emptied_into_the_same_room() {
    let (surroundings, pod) = (Surroundings::default(), plain("600m"));
    let mut simulation = Simulation::new(&surroundings);
    let [first, second] = ["a", "b"].map(|name| add(&mut simulation, node(name, "x", 1.0), &[&pod]));
    let empty = add(&mut simulation, node("c", "x", 1.0), &[]);
    let mut mover = Mover::new(vec![first, second, empty]);
    let pods = [Evictee::anywhere(pod)];
    assert_eq!(mover.move_pods(&mut simulation, first, &pods).unwrap()[0].1, empty);
    assert_eq!(mover.move_pods(&mut simulation, second, &pods), Err(Stuck::NoRoom(0)));
    assert_eq!(simulation.free(second).millicores(), 400, "a failed try changes nothing");
}

#[test]
fn a_dry_run_assumes_that_the_small_pod_takes_the_large_gap() {
    let (surroundings, small, large) = (Surroundings::default(), plain("300m"), plain("800m"));
    let mut simulation = Simulation::new(&surroundings);
    let leaving = add(&mut simulation, node("a", "x", 2.0), &[&small, &large]);
    let targets = vec![
        add(&mut simulation, node("b", "x", 1.0), &[]),
        add(&mut simulation, node("c", "x", 1.0), &[&plain("700m")]),
    ];
    let mut mover = Mover::new(targets);
    let pods = [small, large].map(Evictee::anywhere);
    assert_eq!(mover.check_worst_case(&mut simulation, leaving, &pods), Err(Stuck::NoRoom(1)));
    assert!(mover.move_pods(&mut simulation, leaving, &pods).is_ok());
}
