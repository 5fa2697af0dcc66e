//! The NoCloud seed: a small disk from which cloud-init reads a VM's first-boot settings.

use std::io::{
    Cursor, Write, {self},
};

use serde_json::{Value, json};

use super::Launch;

/// Room for the file system itself and the two small files.
const SPARE_BYTES: usize = 128 * 1024;

/// A FAT image labelled `CIDATA`, for a machine whose network card has the address `mac`.
pub fn image(launch: &Launch, mac: &str) -> io::Result<Vec<u8>> {
    let mut disk = Cursor::new(vec![0; (launch.user_data.len() + SPARE_BYTES).next_multiple_of(256 * 1024)]);
    fatfs::format_volume(&mut disk, fatfs::FormatVolumeOptions::new().volume_label(*b"CIDATA     "))?;
    disk.set_position(0);
    let volume = fatfs::FileSystem::new(&mut disk, fatfs::FsOptions::new())?;
    for (name, content) in files(launch, mac) {
        volume.root_dir().create_file(name)?.write_all(content.as_bytes())?;
    }
    volume.unmount()?;
    Ok(disk.into_inner())
}

/// As [`image`], for a CD drive.
pub fn cd_image(launch: &Launch, mac: &str) -> Vec<u8> {
    super::iso::image("cidata", &files(launch, mac))
}

/// In order of name.
fn files(launch: &Launch, mac: &str) -> [(&'static str, String); 3] {
    [
        ("meta-data", json!({"instance-id": launch.name, "local-hostname": launch.name}).to_string()),
        ("network-config", network_config(launch, mac).to_string()),
        ("user-data", launch.user_data.clone()),
    ]
}

fn network_config(launch: &Launch, mac: &str) -> Value {
    let mut card = match &launch.static_address {
        // By default the lease goes by machine id, which the clones of an unsealed image share.
        None => json!({"dhcp4": true, "dhcp-identifier": "mac"}),
        Some((address, pool)) => json!({
            "addresses": [format!("{address}/{}", pool.prefix)],
            "routes": [{"to": "0.0.0.0/0", "via": pool.gateway}],
            "nameservers": {"addresses": pool.dns},
        }),
    };
    card["match"] = json!({"macaddress": mac});
    json!({"version": 2, "ethernets": {"primary": card}})
}
