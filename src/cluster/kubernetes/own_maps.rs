//! nodeherd's own ConfigMaps.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::{failure, if_found};
use crate::cluster::{Entries, EntryChanges, OwnMap, Result};

fn api(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), "kube-system")
}

pub(super) async fn read(client: &Client, map: OwnMap) -> Result<Entries> {
    let found = api(client).get_opt(map.into()).await.map_err(failure)?;
    Ok(found.and_then(|map| map.data).unwrap_or_default())
}

pub(super) async fn patch(client: &Client, map: OwnMap, changes: &EntryChanges) -> Result<()> {
    let (api, name) = (api(client), map.into());
    let merge =
        async || api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"data": changes}))).await;
    if if_found(merge().await)?.is_none() {
        // Unlike a plain create, this has the name in its path, so that a role can allow just that name.
        let empty =
            Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
        api.patch(name, &PatchParams::apply("nodeherd"), &empty).await.map_err(failure)?;
        merge().await.map_err(failure)?;
    }
    Ok(())
}
