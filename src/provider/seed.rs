//! The NoCloud seed: a small disk from which cloud-init reads a VM's first-boot settings.

use std::io::Cursor;

use hadris_iso::{
    joliet::JolietLevel,
    read::PathSeparator,
    write::{
        InputEntry, InputTree, IsoImageWriter,
        options::{CreationFeatures, IsoFormatOptions},
    },
};
use serde_json::{Value, json};

use super::{Launch, Result};
use crate::model::FailureCode;

const SECTOR: usize = 2048;
/// Drives read ahead, and fail at an early end.
const PADDING: usize = 150 * SECTOR;

/// An ISO 9660 image labelled `CIDATA`, for a machine whose network card has the address `mac`. cloud-init finds it
/// in a CD drive and on a disk alike.
pub fn image(launch: &Launch, mac: &str) -> Result<Vec<u8>> {
    let files = files(launch, mac).map(|(name, content)| InputEntry::file(name, content.into_bytes()));
    let options = IsoFormatOptions {
        volume_name: "CIDATA".into(),
        system_id: None,
        volume_set_id: None,
        publisher_id: None,
        preparer_id: None,
        application_id: None,
        sector_size: SECTOR,
        // Plain ISO 9660 names have neither a dash nor a small letter.
        features: CreationFeatures::joliet(JolietLevel::Level3),
        path_separator: PathSeparator::ForwardSlash,
        strict_charset: false,
    };
    let tree = InputTree::new(PathSeparator::ForwardSlash, files.into());
    let written = IsoImageWriter::create(Cursor::new(Vec::new()), tree, options);
    let mut image = written
        .map_err(|error| FailureCode::Internal.because(format!("cannot make the cloud-init seed: {error}")))?
        .into_inner();
    image.resize(image.len().next_multiple_of(SECTOR) + PADDING, 0);
    Ok(image)
}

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
