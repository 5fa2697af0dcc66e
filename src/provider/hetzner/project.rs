//! What servers refer to in their project: networks, firewalls, keys, types, images and placement groups.

use jiff::Timestamp;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Hetzner, INSTALLATION_LABEL, PROJECT_LABEL, Server, client::if_found};
use crate::{
    model::{Bytes, Failure, FailureCode::*, GroupName, HetznerSize, MachineType, spell},
    provider::{MachineTypes, Result},
    system::clock,
};

/// The API does not say which project a token opens, so an empty placement group, which is free, carries an id.
const MARKER: &str = "nodeherd-project";

impl Hetzner {
    async fn named(&self, collection: &str, name: &str) -> Result<Option<Value>> {
        Ok(self.client.list(collection, &[("name", name)]).await?.pop())
    }

    /// Of the network or firewall with this name or id.
    pub(super) async fn id_of(&self, collection: &str, name: &str) -> Result<u64> {
        let mut ids = self.ids.lock().await;
        let key = format!("{collection}/{name}");
        if let Some(id) = name.parse().ok().or(ids.get(&key).copied()) {
            return Ok(id);
        }
        let id = self.named(collection, name).await?.and_then(|found| found["id"].as_u64());
        let id = id.ok_or_else(|| absent(collection, name))?;
        ids.insert(key, id);
        Ok(id)
    }

    pub(super) async fn placement_group(&self, name: &str, labels: Value) -> Result<Value> {
        if let Some(group) = self.named("placement_groups", name).await? {
            return Ok(group);
        }
        let group = json!({"name": name, "type": "spread", "labels": labels});
        match self.client.call(Method::POST, "/placement_groups", &[], Some(&group)).await {
            Ok(mut reply) => Ok(reply["placement_group"].take()),
            // Another launch was quicker, or the reply was lost.
            Err(failure) => self.named("placement_groups", name).await?.ok_or(failure),
        }
    }

    pub(super) fn placement_group_name(&self, group: &GroupName) -> String {
        format!("{group}-{}-{}", self.owner.id, self.settings.location)
    }

    pub(super) async fn drop_empty_placement_group(&self, group: &GroupName) -> Result<()> {
        // A launch that is about to use it holds this.
        let Ok(_alone) = self.spreading.try_write() else { return Ok(()) };
        let is_ours_and_empty = |found: &Value| {
            found["labels"][INSTALLATION_LABEL] == self.owner.id.as_str() && found["servers"] == json!([])
        };
        if let Some(found) =
            self.named("placement_groups", &self.placement_group_name(group)).await?.filter(is_ours_and_empty)
        {
            if_found(
                self.client
                    .call(Method::DELETE, &format!("/placement_groups/{}", found["id"]), &[], None)
                    .await,
            )?;
        }
        Ok(())
    }

    /// Servers carry the id too, so it outlives a marker that someone deletes.
    pub(super) async fn project_id(&self) -> Result<&String> {
        let find = async || {
            let servers: Vec<Server> =
                self.client.list("servers", &[("label_selector", PROJECT_LABEL)]).await?;
            let known = servers.iter().find_map(|server| server.labels.get(PROJECT_LABEL).cloned());
            let proposed = known.clone().unwrap_or_else(|| spell(rand::random(), 16));
            let marker = self.placement_group(MARKER, json!({PROJECT_LABEL: proposed})).await?;
            let id = known.or(marker["labels"][PROJECT_LABEL].as_str().map(String::from));
            id.ok_or_else(|| {
                ProviderFailed.because(format!("placement group {MARKER} has lost its label; delete it"))
            })
        };
        self.project.get_or_try_init(find).await
    }

    pub(super) async fn find_image(&self, image: &str) -> Result<()> {
        let found = match image.parse::<u64>() {
            Ok(id) => if_found(self.client.get::<Value>(&format!("/images/{id}"), "image").await)?,
            Err(_) => self.named("images", image).await?,
        };
        found.map(drop).ok_or_else(|| {
            ImageNotFound.because(format!("the project has no image {image}; a snapshot goes by its number"))
        })
    }

    pub(super) async fn faults(&self, machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        let settings = &self.settings;
        let mut faults = Vec::new();
        let wanted = [
            ("locations", std::slice::from_ref(&settings.location)),
            ("networks", settings.network.as_slice()),
            ("firewalls", &settings.firewalls),
            ("ssh_keys", &settings.ssh_keys),
        ];
        for (collection, names) in wanted.into_iter().filter(|(_, names)| !names.is_empty()) {
            let all: Vec<Value> = self.client.list(collection, &[]).await?;
            let exists = |name: &&String| {
                all.iter().any(|one| one["name"] == **name || one["id"].as_u64() == name.parse().ok())
            };
            faults.extend(names.iter().filter(|name| !exists(name)).map(|name| absent(collection, name)));
        }
        for (name, machine) in machine_types {
            let Some(HetznerSize { server_type }) = &machine.hetzner else { continue };
            let why = misfit(self.named("server_types", server_type).await?, machine, &settings.location);
            faults.extend(why.map(|why| Failure {
                hint: format!("Correct [machine_types.{name}]."),
                ..ProviderFailed.because(format!("server type {server_type} {why}"))
            }));
        }
        Ok(faults)
    }
}

fn absent(collection: &str, name: &str) -> Failure {
    Failure {
        hint: "Create it in the Hetzner console, or correct the zone's table.".into(),
        ..NetworkNotReady.because(format!("there is no `{name}` among the project's {collection}"))
    }
}

fn misfit(server_type: Option<Value>, machine: &MachineType, location: &str) -> Option<String> {
    let Some(found) = server_type else { return Some("does not exist".into()) };
    let cores = found["cores"].as_u64()?;
    let memory = found["memory"].as_f64()?;
    let Some(offer) = found["locations"].as_array()?.iter().find(|offer| offer["name"] == location) else {
        return Some(format!("is not sold in {location}"));
    };
    // `available` is left alone: a type that is sold out comes back, and launches overflow meanwhile.
    let end =
        offer["deprecation"]["unavailable_after"].as_str().and_then(|end| end.parse::<Timestamp>().ok());
    if let Some(end) = end.filter(|end| *end <= clock::now()) {
        return Some(format!("has not been sold in {location} since {}", end.strftime("%F")));
    }
    let is_smaller =
        cores < machine.cpus.into() || Bytes::from_mib((memory * 1024.0) as u64) < machine.memory;
    is_smaller.then(|| format!("has {cores} CPUs and {memory} GB, less than its machine type promises"))
}
