//! The table of `docs/providers.md`, from what each provider says that it can do.

use super::{keep_current, table};
use crate::model::{Fetches, ProviderKind, Sizes, Spread};

fn row(provider: &ProviderKind) -> [String; 9] {
    let can = provider.capabilities();
    let yes = |it: bool| if it { "yes" } else { "no" }.to_owned();
    [
        format!("`{provider}`"),
        can.warm_pool.map_or_else(|why| format!("no: it {why}"), |()| yes(true)),
        yes(can.mounts),
        yes(can.devices),
        yes(can.data_disks),
        match can.fetches {
            Fetches::Nothing => "no: it has its own".into(),
            Fetches::Configured => "those of `[images]`".into(),
            Fetches::Any => yes(true),
        },
        match can.sizes {
            Sizes::Any => yes(true),
            Sizes::Listed(key) => format!("no: set `{key}`"),
        },
        match can.spread {
            Spread::OneHost => yes(false),
            Spread::HostForEachVm => "a host for each VM".into(),
            Spread::UpTo(limit) => format!("up to {limit} VMs"),
        },
        yes(can.static_addresses),
    ]
}

#[test]
fn the_table_says_what_each_provider_can_do() {
    let header = [
        "Provider",
        "Warm pool",
        "Mounts",
        "PCI devices",
        "Data disks",
        "Images by name",
        "Any size",
        "`placement: spread`",
        "Static addresses",
    ];
    keep_current("docs/providers.md", &[("providers", table(header, ProviderKind::ALL.iter().map(row)))]);
}
