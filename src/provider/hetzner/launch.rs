//! Creates a server, or adopts the one that an earlier try created.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use reqwest::Method;
use serde_json::{Value, json};

use super::{Hetzner, INSTALLATION_LABEL, LOCATION_LABEL, PROJECT_LABEL, Server};
use crate::{
    model::{Failure, FailureCode::*, GROUP_LABEL, Placement, Power, VmName},
    provider::{Launch, Result, missing},
};

const MAX_USER_DATA: usize = 32 * 1024;

/// cloud-init's Hetzner source undoes base64, and cloud-init itself undoes gzip.
fn fit_user_data(text: &str) -> Result<String> {
    if text.len() <= MAX_USER_DATA {
        return Ok(text.into());
    }
    let mut packer = GzEncoder::new(Vec::new(), Compression::best());
    let packed = packer.write_all(text.as_bytes()).and_then(|()| packer.finish());
    let packed = STANDARD.encode(packed.map_err(|error| Internal.because(error.to_string()))?);
    let bytes = packed.len();
    (bytes <= MAX_USER_DATA).then_some(packed).ok_or_else(|| Failure {
        hint: "Shorten the cloud-init, or move large files into the image.".into(),
        ..CloudInitRefused.because(format!(
            "the user data has {bytes} bytes when compressed, and Hetzner takes {MAX_USER_DATA}"
        ))
    })
}

impl Hetzner {
    pub(super) async fn create(&self, launch: &Launch) -> Result<()> {
        let name = &launch.name;
        if self.find(name).await?.is_none() {
            let created = {
                let _in_use = self.spreading.read().await;
                self.client.call(Method::POST, "/servers", &[], Some(&self.describe(launch).await?)).await
            };
            match created {
                Ok(reply) => {
                    self.known
                        .lock()
                        .await
                        .extend(reply["server"]["id"].as_u64().map(|id| (name.clone(), id)));
                    return self.client.await_actions(&reply).await;
                }
                Err(failure) if matches!(failure.code, ZoneUnreachable | NameTaken) => {
                    tokio::time::sleep(self.settings.pause).await;
                    self.find(name).await?.ok_or(failure)?;
                }
                Err(failure) => {
                    self.ids.lock().await.clear();
                    // What is not found here is something that the request refers to.
                    return Err(if failure.code == VmVanished {
                        ProviderFailed.because(failure.message)
                    } else {
                        failure
                    });
                }
            }
        }
        self.switch_on(name).await
    }

    /// Waits out whatever the server is in the middle of.
    pub(super) async fn switch_on(&self, name: &VmName) -> Result<()> {
        loop {
            let server: Server = self.find(name).await?.ok_or_else(|| missing(name))?;
            match server.power() {
                Power::Running => return Ok(()),
                Power::Off => return self.act(&server, "poweron").await,
                Power::Unsettled => tokio::time::sleep(self.settings.pause * 3).await,
            }
        }
    }

    async fn describe(&self, launch: &Launch) -> Result<Value> {
        let settings = &self.settings;
        let group = self.owner.group_of(&launch.name)?;
        let size = launch
            .machine
            .hetzner
            .as_ref()
            .ok_or_else(|| ProviderFailed.because("the machine type has no `hetzner.server_type`"))?;
        let mut server = json!({
            "name": launch.name,
            "server_type": size.server_type,
            "image": launch.image,
            "location": settings.location,
            "user_data": fit_user_data(&launch.user_data)?,
            "labels": {
                INSTALLATION_LABEL: self.owner.id,
                LOCATION_LABEL: settings.location,
                PROJECT_LABEL: self.project_id().await?,
                GROUP_LABEL: group,
            },
            "ssh_keys": settings.ssh_keys.iter().map(|key| key.parse::<u64>().map_or(json!(key), Value::from)).collect::<Value>(),
            "public_net": {"enable_ipv4": settings.public_ipv4, "enable_ipv6": true},
            "start_after_create": true,
        });
        if let Some(network) = &settings.network {
            server["networks"] = json!([self.id_of("networks", network).await?]);
        }
        let mut firewalls = Vec::new();
        for firewall in &settings.firewalls {
            firewalls.push(json!({"firewall": self.id_of("firewalls", firewall).await?}));
        }
        server["firewalls"] = firewalls.into();
        if launch.placement == Placement::Spread {
            let labels = json!({INSTALLATION_LABEL: self.owner.id});
            server["placement_group"] =
                self.placement_group(&self.placement_group_name(&group), labels).await?["id"].take();
        }
        Ok(server)
    }
}
