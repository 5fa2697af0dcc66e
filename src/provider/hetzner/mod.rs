//! One location of Hetzner Cloud. A server's labels, which are set with its creation, are the ownership mark.

mod client;
mod launch;
mod project;
mod settings;

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use async_trait::async_trait;
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;
pub use settings::HetznerSettings;
use tokio::sync::{Mutex, OnceCell, RwLock};

use self::client::{Client, if_found};
use super::{Launch, MachineTypes, Owner, Provider, Result, missing, not_ours};
use crate::model::{
    Failure, HETZNER_ID_SCHEME, HostState, InstallationId, Inventory, Labels, Machine, Power, VmName,
};

/// Of the cards on private networks.
pub const PRIVATE_MAC_PREFIX: &str = "86:00:00";

const INSTALLATION_LABEL: &str = "nodeherd.io/installation";
const LOCATION_LABEL: &str = "nodeherd.io/location";
const PROJECT_LABEL: &str = "nodeherd.io/project";

pub struct Hetzner {
    client: Client,
    settings: HetznerSettings,
    owner: Owner,
    project: OnceCell<String>,
    /// The ids of the servers last seen. Never trusted for a change.
    known: Mutex<HashMap<VmName, u64>>,
    /// Of networks and firewalls.
    ids: Mutex<HashMap<String, u64>>,
    spreading: RwLock<()>,
}

#[derive(Deserialize)]
struct Server {
    id: u64,
    name: VmName,
    status: String,
    labels: Labels,
    public_net: Value,
    private_net: Value,
}

impl Server {
    fn power(&self) -> Power {
        match self.status.as_str() {
            "running" => Power::Running,
            "off" => Power::Off,
            _ => Power::Unsettled,
        }
    }

    fn address(&self) -> Option<IpAddr> {
        self.private_net[0]["ip"].as_str().or(self.public_net["ipv4"]["ip"].as_str())?.parse().ok()
    }
}

impl Hetzner {
    pub fn new(installation: InstallationId, settings: HetznerSettings) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(&settings)?,
            settings,
            owner: Owner::new(installation),
            project: OnceCell::new(),
            known: Mutex::default(),
            ids: Mutex::default(),
            spreading: RwLock::default(),
        })
    }

    pub fn location(&self) -> String {
        format!("Hetzner Cloud in {}", self.settings.location)
    }

    /// It has the mark of the installation that its name gives.
    fn is_marked(&self, server: &Server) -> bool {
        let mark = server.labels.get(INSTALLATION_LABEL);
        self.owner.maker_of(&server.name).is_some_and(|maker| mark.is_some_and(|mark| mark == maker.as_str()))
    }

    /// The server of this name, if there is one. One that is not ours is an error.
    async fn find(&self, name: &VmName) -> Result<Option<Server>> {
        self.owner.group_of(name)?;
        let servers: Vec<Server> = self.client.list("servers", &[("name", name.as_str())]).await?;
        match servers.into_iter().find(|server| server.name == *name) {
            Some(server) if !self.is_marked(&server) => Err(not_ours(name)),
            found => Ok(found),
        }
    }

    async fn act(&self, server: &Server, action: &str) -> Result<()> {
        let reply = self
            .client
            .call(Method::POST, &format!("/servers/{}/actions/{action}", server.id), &[], None)
            .await?;
        self.client.await_actions(&reply).await
    }

    async fn switch_off(&self, name: &VmName, action: &str) -> Result<()> {
        match self.find(name).await?.filter(|server| server.power() != Power::Off) {
            Some(server) => self.act(&server, action).await,
            None => Ok(()),
        }
    }

    /// Pages are no snapshot: a deletion during a listing shifts another server out of it.
    async fn servers(&self) -> Result<BTreeMap<VmName, Server>> {
        let selector = format!("{LOCATION_LABEL}={}", self.settings.location);
        let filter = [("label_selector", selector.as_str()), ("sort", "id:asc")];
        let before = self.known.lock().await.clone();
        let mut all: Vec<Server> = self.client.list("servers", &filter).await?;
        if before.is_empty() && all.len() >= 50 {
            all.extend(self.client.list("servers", &filter).await?);
        }
        let mut servers: BTreeMap<_, _> =
            all.into_iter().map(|server| (server.name.clone(), server)).collect();
        for (name, id) in &before {
            if !servers.contains_key(name) {
                let server: Option<Server> =
                    if_found(self.client.get(&format!("/servers/{id}"), "server").await)?;
                servers.extend(server.map(|server| (server.name.clone(), server)));
            }
        }
        servers.retain(|_, server| self.is_marked(server));
        let mut known = self.known.lock().await;
        known.retain(|name, _| servers.contains_key(name) || !before.contains_key(name));
        known.extend(servers.iter().map(|(name, server)| (name.clone(), server.id)));
        Ok(servers)
    }
}

#[async_trait]
impl Provider for Hetzner {
    async fn list(&self) -> Result<Inventory> {
        let identity = format!("{}/{}", self.project_id().await?, self.settings.location);
        let machine = |(name, server): (VmName, Server)| {
            (name, Machine { address: server.address(), ..Machine::new(server.power()) })
        };
        let servers = self.servers().await?;
        let ids: BTreeMap<_, _> = servers.iter().map(|(name, server)| (name.clone(), server.id)).collect();
        let inventory = self.owner.inventory(identity, servers.into_iter().map(machine).collect());
        Ok(inventory.on_one_host(None, HostState::default(), |name| ids[name].to_string()))
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.create(launch).await
    }

    /// No group asks for this, because a stopped server is billed in full.
    async fn park(&self, name: &VmName) -> Result<()> {
        self.find(name).await?.ok_or_else(|| missing(name))?;
        self.power_off(name).await
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        self.switch_on(name).await
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        self.switch_off(name, "shutdown").await
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.switch_off(name, "poweroff").await
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        if let Some(server) = self.find(name).await?
            && let Some(reply) = if_found(
                self.client.call(Method::DELETE, &format!("/servers/{}", server.id), &[], None).await,
            )?
        {
            self.client.await_actions(&reply).await?;
        }
        self.known.lock().await.remove(name);
        self.drop_empty_placement_group(&self.owner.group_of(name)?).await
    }

    fn adopt(&self, name: &VmName) {
        self.owner.adopt(name);
    }

    async fn check_image(&self, image: &str) -> Result<()> {
        self.find_image(image).await
    }

    /// Hetzner shows nothing of a guest.
    async fn guest_log(&self, name: &VmName) -> Result<String> {
        self.owner.group_of(name).map(|_| String::new())
    }

    async fn dictated_id(&self, name: &VmName) -> Result<Option<String>> {
        let known = self.known.lock().await.get(name).copied();
        let id = match known {
            Some(id) => id,
            None => self.find(name).await?.ok_or_else(|| missing(name))?.id,
        };
        Ok(Some(format!("{HETZNER_ID_SCHEME}{id}")))
    }

    async fn diagnose(&self, machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        self.faults(machine_types).await
    }
}
