//! Calls `virsh` and names its errors.

use std::path::Path;

use crate::{
    model::{Failure, FailureCode, VmName},
    provider::{Result, process},
};

pub struct Virsh {
    pub uri: String,
}

impl Virsh {
    pub async fn run(&self, args: &[&str]) -> Result<String> {
        self.feed(args, &[]).await
    }

    /// Like `run`, with `input` readable as `/dev/stdin`.
    pub async fn feed(&self, args: &[&str], input: &[u8]) -> Result<String> {
        let args = [&["--quiet", "--connect", &self.uri], args].concat();
        let output = process::run(Path::new("virsh"), &args, input).await?;
        if output.status.success() {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        } else {
            Err(name_error(&String::from_utf8_lossy(&output.stderr)))
        }
    }

    /// virsh words a missing domain and a lost connection alike, so only a listing proves absence.
    pub async fn has_domain(&self, name: &VmName) -> Result<bool> {
        Ok(self.run(&["list", "--all", "--name"]).await?.lines().any(|line| line.trim_end() == name.as_str()))
    }

    /// The first word of each volume's name, which is the whole of any name of ours.
    pub async fn volumes(&self, pool: &str) -> Result<Vec<String>> {
        let table = self.run(&["vol-list", "--pool", pool]).await?;
        Ok(table.lines().filter_map(|row| row.split_whitespace().next()).map(String::from).collect())
    }

    pub async fn volume_paths(&self, pool: &str) -> Result<Vec<String>> {
        let table = self.run(&["vol-list", "--pool", pool]).await?;
        // A name can have spaces, but no slash.
        Ok(table.lines().filter_map(|row| Some(row[row.find('/')?..].trim_end().into())).collect())
    }

    /// Lets libvirt see files that it did not make. It refuses while a volume is being built.
    pub async fn try_refresh(&self, pool: &str) {
        self.run(&["pool-refresh", "--pool", pool]).await.ok();
    }
}

fn name_error(stderr: &str) -> Failure {
    const CAUSES: [(&str, FailureCode); 8] = [
        ("failed to connect to the hypervisor", FailureCode::ZoneUnreachable),
        ("Disconnected from", FailureCode::ZoneUnreachable),
        ("End of file while reading data", FailureCode::ZoneUnreachable),
        ("Cannot allocate memory", FailureCode::HostFull),
        ("No space left on device", FailureCode::HostFull),
        ("Network not found", FailureCode::NetworkNotReady),
        ("Cannot get interface MTU", FailureCode::NetworkNotReady),
        ("Storage pool not found", FailureCode::StorageNotReady),
    ];
    let lines = stderr.lines().map(|line| line.trim_start_matches("error:").trim());
    let message = lines.filter(|line| !line.is_empty()).collect::<Vec<_>>().join(": ");
    let cause = CAUSES.iter().find(|(text, _)| message.contains(text));
    cause.map_or(FailureCode::ProviderFailed, |(_, code)| *code).because(format!("virsh: {message}"))
}
