//! The first boot of a machine that is to become an image.

use serde_json::Value;

use super::{Bootstrap, ZoneSettings, linux::shell_steps, request::JoinRequest};
use crate::model::{CloudConfig, JoinTarget, KubernetesVersion, VmName, ZoneName};

/// Of the configuration's cloud-init, only what an install needs. The rest could make an identity or hold a secret.
const INSTALL_KEYS: [&str; 8] = [
    "apt",
    "apt_pipelining",
    "ca-certs",
    "ca_certs",
    "package_update",
    "package_upgrade",
    "packages",
    "yum_repos",
];

impl Bootstrap {
    /// The last line of a bake's log.
    pub(crate) const BAKED: &str = "nodeherd: baked";

    pub(crate) fn bake_data(
        &self,
        name: &VmName,
        zone: &ZoneName,
        version: KubernetesVersion,
        target: &JoinTarget,
    ) -> Result<String, String> {
        let mut all = self.settings.cloud_init.clone();
        all.merge(self.settings.zones.get(zone).cloned().unwrap_or_default().cloud_init);
        let Value::Object(mut keys) = all.as_json() else { unreachable!("it is a map") };
        keys.retain(|key, _| INSTALL_KEYS.contains(&key.as_str()));
        let config = CloudConfig::parse(&Value::from(keys).to_string())?;

        let request = JoinRequest {
            name,
            version,
            registration: Default::default(),
            kubelet_args: Default::default(),
            target,
            token: String::new(),
        };
        let shell = shell_steps(self.settings.method)?;
        // The script has to outlast cloud-init, whose state it removes.
        let settings = self.script_settings(
            shell,
            &request,
            &[],
            &ZoneSettings { joins_detached: true, ..Default::default() },
        );
        let steps = [shell.steps, include_str!("bake.sh")].concat();
        Ok(self.with_join_script(config, &steps, &settings))
    }
}
