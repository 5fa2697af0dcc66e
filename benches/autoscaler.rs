//! Each read of Cluster Autoscaler, with 5,000 VMs. Run by `scripts/bench autoscaler`.
//!
//! Times are the client's, so they include loopback and decoding.

#[path = "../tests/support/mod.rs"]
mod support;

use std::time::Instant;

use nodeherd::internals::grpc::wire::*;
use support::{autoscaler::*, *};

const VMS: usize = 5000;
const ROUNDS: usize = 1000;

fn measure<R: prost::Message + Default + 'static>(
    autoscaler: &Autoscaler,
    rpc: &str,
    request: impl prost::Message + Clone + 'static,
) {
    let time = |_| {
        let asked = Instant::now();
        let reply = autoscaler.call::<R>(rpc, request.clone());
        let took = asked.elapsed().as_secs_f64() * 1000.0;
        reply.unwrap();
        took
    };
    let mut times: Vec<f64> = (0..ROUNDS).map(time).collect();
    let first = times[0];
    times.sort_by(f64::total_cmp);
    println!(
        "{rpc:<28} first {first:5.2} ms   median {:5.2} ms   p99 {:5.2} ms",
        times[ROUNDS / 2],
        times[ROUNDS * 99 / 100 - 1]
    );
}

fn main() {
    for groups in [1, 50] {
        let herd = Herd::start(&format!(
            "{SIMULATED}{GRPC}\n[zones.a]\nprovider = 'sim'\nboot_time = '0s'\nmax_launches = 1000"
        ));
        for index in 0..groups {
            herd.create(
                &format!("g{index}"),
                json!({"scaledBy": "clusterAutoscaler", "minSize": VMS / groups, "maxSize": VMS}),
            );
        }
        until("all VMs", || {
            herd.list("/node-groups").iter().all(|group| group["status"]["ready"] == VMS / groups)
        });
        println!("{VMS} VMs in {groups} group(s)");
        let autoscaler = &Autoscaler::connect(&herd, None);
        let (group, node) = (
            GroupRequest { id: "g0".into() },
            Some(node(&text(&herd.list("/vms?limit=1")[0]["providerId"]))),
        );
        let (start, end) = (Some(Time::default()), Some(Time { seconds: 3600, nanos: 0 }));
        measure::<Nothing>(autoscaler, "Refresh", Nothing {});
        measure::<NodeGroupsResponse>(autoscaler, "NodeGroups", Nothing {});
        measure::<NodeGroupForNodeResponse>(
            autoscaler,
            "NodeGroupForNode",
            NodeGroupForNodeRequest { node: node.clone() },
        );
        measure::<NodeGroupTargetSizeResponse>(autoscaler, "NodeGroupTargetSize", group.clone());
        measure::<NodeGroupNodesResponse>(autoscaler, "NodeGroupNodes", group.clone());
        measure::<NodeGroupTemplateNodeInfoResponse>(autoscaler, "NodeGroupTemplateNodeInfo", group.clone());
        measure::<Nothing>(autoscaler, "NodeGroupGetOptions", group);
        measure::<PriceResponse>(
            autoscaler,
            "PricingNodePrice",
            PricingNodePriceRequest { node, start, end, ..Default::default() },
        );
        measure::<PriceResponse>(
            autoscaler,
            "PricingPodPrice",
            PricingPodPriceRequest { start, end, ..Default::default() },
        );
        measure::<GpuLabelResponse>(autoscaler, "GPULabel", Nothing {});
        measure::<GetAvailableGpuTypesResponse>(autoscaler, "GetAvailableGPUTypes", Nothing {});
    }
}
