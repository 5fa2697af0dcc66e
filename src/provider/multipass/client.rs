//! Calls `multipass`, reads its JSON and names its errors.

use std::{collections::HashMap, net::IpAddr, path::PathBuf};

use serde::{Deserialize, de::IgnoredAny};

use crate::{
    model::{Failure, FailureCode, FailureCode::*, VmName},
    provider::{Result, process},
};

pub struct Client {
    pub program: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum State {
    Running,
    Stopped,
    Suspended,
    /// It can be recovered, and keeps its name until it is purged.
    Deleted,
    Starting,
    Unknown,
    #[serde(other)]
    Other,
}

#[derive(Deserialize)]
pub struct Info {
    #[serde(default)]
    ipv4: Vec<String>,
    /// By guest path.
    #[serde(default)]
    pub mounts: HashMap<String, IgnoredAny>,
}

impl Info {
    /// The daemon puts its own network's address first, or `N/A`. Later ones may be a pod network's.
    pub fn address(&self) -> Option<IpAddr> {
        self.ipv4.first()?.parse().ok()
    }
}

impl Client {
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        self.feed(args, &[]).await
    }

    /// Input goes through stdin, because the snap cannot open our files.
    pub async fn feed(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let output = process::run(&self.program, args, input).await?;
        if output.status.success() {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        } else {
            Err(name_error(&String::from_utf8_lossy(&output.stderr)))
        }
    }

    pub async fn list(&self) -> Result<HashMap<VmName, State>> {
        #[derive(Deserialize)]
        struct Listing {
            list: Vec<Entry>,
        }
        #[derive(Deserialize)]
        struct Entry {
            name: VmName,
            state: State,
        }
        // With addresses, the daemon would SSH into every guest, and one that hangs would hang it.
        let json = self.run(&["list", "--no-ipv4", "--format", "json"]).await?;
        let unreadable =
            |error| ProviderFailed.because(format!("multipass list printed no listing: {error}"));
        let listing: Listing = serde_json::from_str(&json).map_err(unreadable)?;
        Ok(listing.list.into_iter().map(|entry| (entry.name, entry.state)).collect())
    }

    pub async fn knows_image(&self, image: &str) -> Result<bool> {
        #[derive(Deserialize)]
        struct Found {
            images: HashMap<String, IgnoredAny>,
        }
        let json = self.run(&["find", image, "--format", "json"]).await?;
        Ok(serde_json::from_str(&json).is_ok_and(|found: Found| !found.images.is_empty()))
    }

    /// Asks the guest too, but settles for the daemon's own knowledge if that fails.
    pub async fn info(&self, name: &VmName) -> Result<Info> {
        #[derive(Deserialize)]
        struct Reply {
            info: HashMap<VmName, Info>,
        }
        let ask = ["info", name.as_str(), "--format", "json"];
        let json = match self.run(&ask).await {
            Err(_) => self.run(&[&ask[..], &["--no-runtime-information"]].concat()).await,
            json => json,
        };
        let json = json.map_err(|failure| rename_general(failure, InfoMissing))?;
        let info = serde_json::from_str(&json).ok().and_then(|mut reply: Reply| reply.info.remove(name));
        info.ok_or_else(|| InfoMissing.because(format!("multipass info says nothing of {name}")))
    }
}

/// Gives `code` to a failure that has no cause of its own.
pub fn rename_general(failure: Failure, code: FailureCode) -> Failure {
    if failure.code == ProviderFailed { code.because(failure.message) } else { failure }
}

/// Nearly every error exits with 2, so only the text tells them apart.
fn name_error(stderr: &str) -> Failure {
    const CAUSES: [(&str, FailureCode); 20] = [
        ("cannot connect to the multipass socket", DaemonDown),
        ("multipass socket access denied", DaemonDown),
        ("not authenticated", NotAuthenticated),
        ("Unable to find an image", ImageNotFound),
        ("is unknown or unreachable", ImageNotFound),
        ("already exists", NameTaken),
        ("is being prepared", ProviderBusy),
        ("while starting.", ProviderBusy),
        ("Could not load cloud-init", CloudInitRefused),
        ("Requested disk", DiskTooSmall),
        ("Available disk", HostFull),
        ("Not enough memory", HostFull),
        ("0x8007000E", HostFull),
        ("cannot set up guest memory", HostFull),
        ("KVM support is not enabled", NoVirtualisation),
        ("Invalid network options", NetworkNotReady),
        ("shutdown called while starting", VmStopped),
        ("unknown state", UnknownState),
        ("timed out waiting", ProviderTimeout),
        ("Timed out waiting", ProviderTimeout),
    ];
    let message = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ");
    let cause = CAUSES.iter().find(|(text, _)| message.contains(text));
    cause.map_or(ProviderFailed, |(_, code)| *code).because(format!("multipass: {message}"))
}
