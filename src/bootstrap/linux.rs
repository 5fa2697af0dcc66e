//! The first boot of a Linux with cloud-init and a shell, which runs the join script.

use sha2::{Digest, Sha256};

use super::{
    Bootstrap, NodeCard, Settings, ZoneSettings, assignments,
    guest_os::{FirstBoot, GuestOs},
    progress,
    registry::ShellSteps,
    request::JoinRequest,
};
use crate::model::{CloudConfig, GuestReport, JoinMethod, Mount, fingerprint};

/// cloud-init runs this folder's scripts in order of name, so the join comes after the user's `runcmd`,
/// and comes even if that exits early.
pub(super) const JOIN_SCRIPT_PATH: &str = "/var/lib/cloud/instance/scripts/zz-nodeherd-join";

const DOCKER_URL: &str = "https://download.docker.com/linux";

#[derive(Default)]
pub(crate) struct Linux {
    /// The user's own commands, for `join = "script"`.
    pub join_script: Option<String>,
}

impl GuestOs for Linux {
    /// Merges the configuration's, the zone's and the group's cloud-init, and adds the join script.
    fn user_data(&self, bootstrap: &Bootstrap, boot: &FirstBoot) -> Result<String, String> {
        let FirstBoot { vm, build, group, zone, request } = boot;
        let settings = &bootstrap.settings;
        let mut config = settings.cloud_init.clone();
        for key in &settings.ssh_keys {
            config.append("ssh_authorized_keys", key.as_str().into());
        }
        config.merge(zone.cloud_init.clone());
        config.merge(CloudConfig::parse(group.cloud_init.as_deref().unwrap_or_default())?);

        let shell = shell_steps(settings.method)?;
        let (file, content) = shell.file;
        config.write_file(&format!("/etc/nodeherd/{file}"), "0600", &content(request));
        for (file, script) in [("pre-join", &settings.pre_join), ("script", &self.join_script)] {
            let Some(script) = script else { continue };
            let shebang = if script.starts_with("#!") { "" } else { "#!/bin/sh -e\n" };
            config.write_file(&format!("/etc/nodeherd/{file}"), "0700", &format!("{shebang}{script}"));
        }
        if vm.is_in_pool() {
            config.write_file("/etc/nodeherd/warm", "0700", include_str!("warm.sh"));
        }
        let script_settings = bootstrap.script_settings(shell, request, &build.mounts, zone);
        Ok(bootstrap.with_join_script(config, shell.steps, &script_settings))
    }

    /// Where a VM got its packages and sent its reports is left out.
    fn fingerprint(&self, settings: &Settings, zone: &ZoneSettings) -> String {
        let cloud_init = [&settings.cloud_init, &zone.cloud_init].map(CloudConfig::as_json);
        // Running VMs hold this hash; see `Revision`.
        let node_card = match zone.node_card {
            NodeCard::DefaultRoute => serde_json::json!("DefaultRoute"),
            NodeCard::Own => serde_json::json!("Own"),
            NodeCard::MacPrefix(prefix) => serde_json::json!({"MacPrefix": prefix}),
        };
        fingerprint(&serde_json::json!([
            settings.ssh_keys,
            cloud_init,
            settings.env,
            settings.pre_join,
            node_card,
            zone.has_cloud_controller,
            settings.method.to_string(),
            self.join_script
        ]))
    }

    fn read_progress(&self, log: &str, secrets: &[&str]) -> GuestReport {
        progress::read(log, secrets)
    }
}

pub(super) fn shell_steps(method: JoinMethod) -> Result<&'static ShellSteps, String> {
    method
        .traits()
        .shell
        .as_ref()
        .ok_or_else(|| format!("cannot be used with {method}, which runs no join script"))
}

impl Bootstrap {
    pub(super) fn with_join_script(&self, mut config: CloudConfig, steps: &str, settings: &str) -> String {
        config.write_file("/etc/nodeherd/method", "0600", steps);
        config.write_file("/etc/nodeherd/settings", "0600", settings);
        config.write_file("/etc/nodeherd/environment", "0600", &assignments(&self.settings.env));
        config.write_file(JOIN_SCRIPT_PATH, "0700", include_str!("join.sh"));
        config.to_user_data()
    }

    pub(super) fn script_settings(
        &self,
        shell: &ShellSteps,
        request: &JoinRequest,
        mounts: &[Mount],
        zone: &ZoneSettings,
    ) -> String {
        let JoinRequest { name, version, target, .. } = request;
        let mounts: Vec<_> = mounts.iter().map(|mount| mount.guest_path.as_str()).collect();
        let guest_url = self.settings.guest_url.as_ref().map(|url| url.as_str().trim_end_matches('/'));
        let api_server = match (target.endpoint.rsplit_once(':'), shell.api_server_port) {
            (Some((host, _)), Some(port)) => format!("{host}:{port}"),
            _ => target.endpoint.clone(),
        };
        let node_mac = match zone.node_card {
            NodeCard::DefaultRoute => String::new(),
            NodeCard::Own => name.mac_address(),
            NodeCard::MacPrefix(prefix) => prefix.into(),
        };
        assignments([
            ("report_url", guest_url.map(|url| format!("{url}/progress/{name}")).unwrap_or_default()),
            ("report_pin", self.settings.guest_pin.clone().unwrap_or_default()),
            ("report_secret", self.installation.guest_secret(name)),
            ("machine_id", hex::encode(&Sha256::digest(name.as_str())[..16])),
            ("node_url", format!("https://{api_server}/api/v1/nodes/{name}")),
            ("detach", zone.joins_detached.to_string()),
            ("mounts", mounts.join("\n")),
            ("node_mac", node_mac),
            ("method", self.settings.method.to_string()),
            ("version", version.to_string()),
            ("release", (shell.release)(request).unwrap_or_default()),
            (
                "repository",
                self.settings.packages_url.replace("{minor}", &version.without_patch().to_string()),
            ),
            (
                "containerd_url",
                self.settings.containerd_url.as_deref().unwrap_or(DOCKER_URL).trim_end_matches('/').into(),
            ),
        ])
    }
}
