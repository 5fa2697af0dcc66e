//! Makes sure that the cluster and each zone are still the ones that the VMs are in.

use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};

use super::{Reconciler, ZoneLink, calls::on_cluster, cluster::PROBE_LIMIT, observed::Observed};
use crate::{
    cluster::Cluster,
    model::{
        Catalog, Definition, Failure, FailureCode, Node, Place, ZONE_LABEL, ZoneLabel, ZoneName, ZoneRecord,
    },
    store::{Store, StoreError, Tx},
};

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        FailureCode::Internal.because(error.to_string())
    }
}

fn check_same(what: &str, stored: Option<&Place>, found: &Place, vms: u64) -> Result<(), Failure> {
    match stored.filter(|stored| stored.identity != found.identity && vms > 0) {
        None => Ok(()),
        Some(stored) => Err(FailureCode::IdentityChanged.because(format!(
            "{what} at {} is not the one that was at {}, which still has VMs ({vms})",
            found.location, stored.location
        ))),
    }
}

/// Refuses a configuration that has dropped or moved something that VMs depend on. It writes nothing.
///
/// Gives warnings of what it lets pass.
pub(crate) async fn check_configuration(
    store: &Store,
    catalog: &Catalog,
    cluster: &dyn Cluster,
    zones: &BTreeMap<ZoneName, ZoneLink>,
) -> anyhow::Result<Vec<String>> {
    let mut tx = store.read().await?;
    let warnings = check_needs(&mut tx, catalog).await?;
    let fleet = tx.fleet().await?;
    for (name, link) in zones.iter().filter(|(name, _)| fleet.usage(name).held.nodes > 0) {
        let vms = fleet.usage(name).held.nodes;
        if let Some(was) = tx.zone(name).await?.place.filter(|place| place.location != link.location) {
            let moved =
                || format!("zones.{name} has moved from {}, which still has VMs ({vms})", was.location);
            let identity = link.provider.list().await.with_context(moved)?.identity;
            check_same(
                &format!("zone {name}"),
                Some(&was),
                &Place { location: link.location.clone(), identity },
                vms,
            )?;
        }
    }
    let location = cluster.location();
    let vms = fleet.held().nodes;
    if let Some(was) = tx.cluster_place().await?.filter(|place| place.location != location && vms > 0) {
        let moved = || format!("the cluster has moved from {}, which VMs have joined", was.location);
        let identity = on_cluster(PROBE_LIMIT, cluster.describe()).await.with_context(moved)?.identity;
        check_same("the cluster", Some(&was), &Place { location, identity }, vms)?;
    }
    Ok(warnings)
}

/// The part of that which asks no provider.
pub(crate) async fn check_needs(tx: &mut Tx, catalog: &Catalog) -> anyhow::Result<Vec<String>> {
    for (name, usage) in tx.fleet().await?.zones {
        let vms = usage.held.nodes;
        ensure!(
            vms == 0 || catalog.zones.contains_key(&name),
            "zones.{name} is missing, but it still has VMs ({vms})"
        );
    }
    let mut warnings = Vec::new();
    for group in tx.all_groups().await? {
        let Definition { name, .. } = &group.definition;
        for zone in group.definition.zones.iter().filter(|zone| !catalog.zones.contains_key(zone)) {
            warnings.push(format!(
                "node group {name} lists zone {zone}, which is not configured; take it out of the group"
            ));
        }
        for machine_type in group.definition.machine_types() {
            let is_known = catalog.machine_types.contains_key(machine_type);
            ensure!(is_known, "machine_types.{machine_type} is missing, but node group {name} uses it");
        }
    }
    Ok(warnings)
}

/// Refuses a `zone_label` that would take from a Node the value that a volume is tied to.
pub(crate) async fn check_zone_labels(
    tx: &mut Tx,
    catalog: &Catalog,
    observed: &Observed,
) -> anyhow::Result<()> {
    for group in tx.group_names().await? {
        let vms = tx.live_vms(&group).await?;
        let cluster = &observed.read().cluster;
        for vm in
            vms.iter().filter(|vm| ![vm.zone_label, ZoneLabel::None].contains(&catalog.zone_label(&vm.zone)))
        {
            let Some(Node { name, labels, .. }) = cluster.nodes.get(&vm.name) else { continue };
            if let Some(volume) = cluster.contents.storage.volumes.tied_by(ZONE_LABEL, name, labels) {
                let value = labels.value_of(ZONE_LABEL).unwrap_or_default();
                bail!(
                    "zones.{}.zone_label cannot change while volume {volume} is tied to {ZONE_LABEL}={value}",
                    vm.zone
                );
            }
        }
    }
    Ok(())
}

impl Reconciler {
    /// Refuses a configuration that has dropped or moved something that VMs depend on.
    pub async fn check_configuration(&self) -> anyhow::Result<()> {
        let warnings = check_configuration(&self.store, &self.catalog, &*self.cluster, &self.zones).await?;
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }

    pub(super) async fn accept_zone(
        &self,
        name: &ZoneName,
        link: &ZoneLink,
        identity: &str,
    ) -> Result<(), Failure> {
        let found = Place { location: link.location.clone(), identity: identity.into() };
        let mut tx = self.store.write().await?;
        let record = tx.zone(name).await?;
        check_same(
            &format!("zone {name}"),
            record.place.as_ref(),
            &found,
            tx.fleet().await?.usage(name).held.nodes,
        )?;
        tx.save_zone(name, &ZoneRecord { place: Some(found), ..record }).await?;
        Ok(tx.commit().await?)
    }

    pub(super) async fn accept_cluster(&self, identity: &str) -> Result<(), Failure> {
        let found = Place { location: self.cluster.location(), identity: identity.into() };
        let mut tx = self.store.write().await?;
        check_same(
            "the cluster",
            tx.cluster_place().await?.as_ref(),
            &found,
            tx.fleet().await?.held().nodes,
        )?;
        tx.save_cluster_place(&found).await?;
        Ok(tx.commit().await?)
    }
}
