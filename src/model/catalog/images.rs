//! The images that nodeherd fetches by itself: the names that it knows, and those of `[images]`.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use crate::model::{
    Arch, Bytes, Catalog, Definition, Fetches, InstallationId, Inventory, ZoneName, fingerprint,
};

/// Talos's image without extensions.
const TALOS_SCHEMATIC: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

/// The name, the image's URL, and the list of checksums beside it. `{deb}` and `{rpm}` stand for the architecture.
const PUBLISHED: [(&str, &str, &str); 5] = [
    (
        "ubuntu-24.04",
        "https://cloud-images.ubuntu.com/releases/noble/release/ubuntu-24.04-server-cloudimg-{deb}.img",
        "SHA256SUMS",
    ),
    // Not `genericcloud`, whose kernel lacks the drivers for most real devices.
    (
        "debian-12",
        "https://cloud.debian.org/images/cloud/bookworm/latest/debian-12-generic-{deb}.qcow2",
        "SHA512SUMS",
    ),
    (
        "debian-13",
        "https://cloud.debian.org/images/cloud/trixie/latest/debian-13-generic-{deb}.qcow2",
        "SHA512SUMS",
    ),
    (
        "rocky-9",
        "https://dl.rockylinux.org/pub/rocky/9/images/{rpm}/Rocky-9-GenericCloud-Base.latest.{rpm}.qcow2",
        "Rocky-9-GenericCloud-Base.latest.{rpm}.qcow2.CHECKSUM",
    ),
    (
        "alma-9",
        "https://repo.almalinux.org/almalinux/9/cloud/{rpm}/images/AlmaLinux-9-GenericCloud-latest.{rpm}.qcow2",
        "CHECKSUM",
    ),
];

/// A SHA-256 or a SHA-512, in lower-case hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Checksum(String);

impl Checksum {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let is_one = matches!(text.len(), 64 | 128) && text.bytes().all(|c| c.is_ascii_hexdigit());
        is_one.then(|| Self(text.to_ascii_lowercase()))
    }

    pub(crate) fn of(hash: &[u8]) -> Self {
        Self(hex::encode(hash))
    }

    /// From a publisher's list, whose lines read `HEX  NAME`, `HEX *NAME` or `SHA256 (NAME) = HEX`.
    pub(crate) fn find(list: &str, file: &str) -> Option<Self> {
        let lines = || list.trim_start_matches('\u{feff}').lines().filter(|line| !line.starts_with('#'));
        let named = lines().find_map(|line| {
            let mut words = line.split(|c: char| c.is_whitespace() || "*()=".contains(c));
            words
                .clone()
                .any(|word| word.rsplit('/').next() == Some(file))
                .then(|| words.find_map(Self::parse))?
        });
        named.or_else(|| Self::parse(lines().collect::<String>().trim()))
    }

    pub(crate) fn algorithm(&self) -> &'static str {
        if self.0.len() == 64 { "sha256" } else { "sha512" }
    }

    pub(crate) fn hex(&self) -> &str {
        &self.0
    }

    pub(crate) fn short(&self) -> &str {
        self.0.get(..12).unwrap_or_default()
    }
}

impl std::fmt::Display for Checksum {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.algorithm(), self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Expected {
    Checksum(Checksum),
    Listed(Url),
    /// Its publisher gives none, so the first download is believed.
    Nothing,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ImageSource {
    /// `http`, `https` or `file`.
    pub(crate) url: Url,
    pub(crate) expected: Expected,
}

/// Without the parts that can hold a secret.
pub(crate) fn shown_url(url: &Url) -> String {
    match url.scheme() {
        "file" => url.path().into(),
        _ => format!("{}{}", url.origin().ascii_serialization(), url.path()),
    }
}

impl ImageSource {
    /// Changes when the configuration asks for another image. A URL's credentials can change freely.
    pub(crate) fn fingerprint(&self) -> String {
        match &self.expected {
            Expected::Checksum(checksum) => checksum.hex().into(),
            _ => fingerprint(&json!(shown_url(&self.url))),
        }
    }

    fn published(name: &str, arch: Arch) -> Option<Self> {
        let rpm = if arch == Arch::Arm64 { "aarch64" } else { "x86_64" };
        let fill = |text: &str| text.replace("{deb}", &arch.to_string()).replace("{rpm}", rpm);
        if let Some(version) = name.strip_prefix("talos-") {
            let parts: Vec<_> = version.split('.').collect();
            let is_version = parts.len() == 3 && parts.iter().all(|part| part.parse::<u8>().is_ok());
            let url =
                format!("https://factory.talos.dev/image/{TALOS_SCHEMATIC}/v{version}/nocloud-{arch}.qcow2");
            return Some(Self { url: url.parse().ok().filter(|_| is_version)?, expected: Expected::Nothing });
        }
        let (_, url, list) = PUBLISHED.iter().find(|(known, ..)| *known == name)?;
        let url: Url = fill(url).parse().ok()?;
        Some(Self { expected: Expected::Listed(url.join(&fill(list)).ok()?), url })
    }
}

pub(crate) fn is_published_image(name: &str) -> bool {
    ImageSource::published(name, Arch::Amd64).is_some()
}

pub(crate) fn published_images() -> impl Iterator<Item = &'static str> {
    PUBLISHED.iter().map(|(name, ..)| *name)
}

#[derive(Clone, Debug, Default)]
pub struct ImageSettings {
    pub(crate) configured: BTreeMap<String, ImageSource>,
    /// The folder for downloads.
    pub(crate) cache: PathBuf,
    /// The folder is another installation's, which alone cleans it.
    pub(crate) borrows_cache: bool,
}

/// One image that can be fetched.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NamedImage {
    pub name: String,
    /// Only a published image has one for each architecture.
    pub arch: Option<Arch>,
    pub source: ImageSource,
}

impl NamedImage {
    /// Its name in the ledger.
    pub fn key(&self) -> String {
        match self.arch {
            Some(Arch::Arm64) => format!("{}/arm64", self.name),
            _ => self.name.clone(),
        }
    }
}

impl ImageSettings {
    pub(crate) fn named(&self, name: &str, arch: Arch) -> Option<NamedImage> {
        let (arch, source) = match self.configured.get(name) {
            Some(source) => (None, source.clone()),
            None => (Some(arch), ImageSource::published(name, arch)?),
        };
        Some(NamedImage { name: name.into(), arch, source })
    }

    pub(crate) fn with_key(&self, key: &str) -> Option<NamedImage> {
        let (name, arch) = key.strip_suffix("/arm64").map_or((key, Arch::Amd64), |name| (name, Arch::Arm64));
        self.named(name, arch).filter(|image| image.key() == key)
    }
}

impl Catalog {
    /// What the zone's provider calls `name`, if nodeherd has to fetch that.
    pub(crate) fn image_to_fetch(
        &self,
        zone: &ZoneName,
        name: &str,
        arch: Option<Arch>,
        listing: &Inventory,
    ) -> Option<NamedImage> {
        let image = self.images.named(name, arch.unwrap_or(Arch::Amd64))?;
        let is_fetched = match self.zones.get(zone)?.provider.capabilities().fetches {
            Fetches::Nothing => false,
            _ if image.arch.is_none() => true,
            Fetches::Configured => false,
            Fetches::Any => !listing.own_images.contains(name),
        };
        is_fetched.then_some(image)
    }

    /// As [`Self::image_to_fetch`], for the next VM of a group.
    pub(crate) fn image_of(
        &self,
        group: &Definition,
        zone: &ZoneName,
        listing: &Inventory,
    ) -> Option<NamedImage> {
        let name = self.zones.get(zone)?.resolve_image(group.image.as_ref())?;
        self.image_to_fetch(zone, &name, self.machine_types.get(&group.machine_type)?.arch, listing)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub(crate) enum DiskFormat {
    Qcow2,
    Raw,
}

impl DiskFormat {
    /// From a file's first 512 bytes. The error ends a sentence about the file.
    pub fn of(head: &[u8]) -> Result<Self, &'static str> {
        const PACKED: [&[u8]; 5] = [b"\xfd7zXZ", b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh", b"PK\x03\x04"];
        if head.starts_with(b"QFI\xfb") && head.len() >= 80 {
            // Through either, a VM could read a file of its host.
            let has_backing_file = head[8..16] != [0; 8];
            let has_data_file = head[7] >= 3 && head[79] & 4 != 0;
            return if has_backing_file || has_data_file {
                Err("refers to another file; flatten it with `qemu-img convert -O qcow2`")
            } else {
                Ok(Self::Qcow2)
            };
        }
        match head.get(510..512) {
            _ if PACKED.iter().any(|start| head.starts_with(start)) => Err("is compressed; unpack it first"),
            Some([0x55, 0xaa]) => Ok(Self::Raw),
            _ if head.trim_ascii_start().starts_with(b"<") => Err("is a web page"),
            _ => Err("is neither a qcow2 image nor a raw disk"),
        }
    }
}

/// The exact content that an image's name stood for at one time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ImageBuild {
    pub(crate) name: String,
    pub(crate) checksum: Checksum,
    pub(crate) format: DiskFormat,
    pub(crate) size: Bytes,
}

impl ImageBuild {
    /// Of the copy that an installation keeps in a zone.
    pub(crate) fn file_name(&self, installation: &InstallationId) -> String {
        format!("nodeherd-{installation}-{}-{}.{}", self.name, self.checksum.short(), self.format)
    }

    /// Whether [`Self::file_name`] could have given this.
    pub(crate) fn is_file_of(installation: &InstallationId, file: &str) -> bool {
        let rest = file.strip_prefix(&format!("nodeherd-{installation}-"));
        let stem = rest.and_then(|rest| rest.strip_suffix(".qcow2").or(rest.strip_suffix(".raw")));
        let short = stem.and_then(|stem| stem.rsplit_once('-')).map_or("", |(_, short)| short);
        short.len() == 12 && short.bytes().all(|c| c.is_ascii_hexdigit())
    }
}

/// A copy of an image that this installation has put in a zone.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredImage {
    pub(crate) file: String,
    /// In a zone whose hosts each have a store.
    pub(crate) host: Option<crate::model::HostName>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_publishers_list_is_read() {
        let right = "ab".repeat(32);
        let wrong = "cd".repeat(32);
        for list in [
            format!("{wrong} *a.img.manifest\n{right} *a.img\n"),
            format!("\u{feff}{right}  ./a.img\r\n{wrong}  data.img\r\n"),
            format!("# a.img: 12 bytes {wrong}\nSHA256 (a.img) = {}\n", right.to_uppercase()),
            format!("{right}\n"),
        ] {
            assert_eq!(Checksum::find(&list, "a.img"), Checksum::parse(&right), "{list}");
        }
        assert_eq!(Checksum::find(&format!("{wrong}  b.img\n"), "a.img"), None);
        crate::sim::fuzz::fuzz(&format!("SHA256 (a.img) = {right}"), |list| Checksum::find(list, "a.img"));
    }

    #[test]
    fn each_published_name_has_an_image_for_both_architectures() {
        let images = ImageSettings::default();
        for name in published_images().chain(["talos-1.12.6"]) {
            let [amd, arm] = [Arch::Amd64, Arch::Arm64].map(|arch| images.named(name, arch).unwrap());
            assert!(
                amd.source.url != arm.source.url && !format!("{:?}", arm.source).contains("%7B"),
                "{name}"
            );
            assert_eq!([images.with_key(&amd.key()), images.with_key(&arm.key())], [Some(amd), Some(arm)]);
        }
        assert!(!["talos-1.12", "talos-1.12.6/..", "debian-12.qcow2"].into_iter().any(is_published_image));
    }

    #[test]
    fn only_a_disk_that_stands_alone_is_an_image() {
        let head = |start: &[u8], edits: &[(usize, u8)]| {
            let mut head = [start, &[0; 512]].concat();
            edits.iter().for_each(|(at, byte)| head[*at] = *byte);
            DiskFormat::of(&head[..512])
        };
        assert_eq!(head(b"QFI\xfb\0\0\0\x03", &[]), Ok(DiskFormat::Qcow2));
        assert_eq!(head(b"\xeb\x63", &[(510, 0x55), (511, 0xaa)]), Ok(DiskFormat::Raw));
        for (found, cause) in [
            (head(b"QFI\xfb\0\0\0\x03", &[(14, 2)]), "another file"),
            (head(b"QFI\xfb\0\0\0\x03", &[(79, 4)]), "another file"),
            (head(b"\xfd7zXZ", &[]), "compressed"),
            (head(b"\n<!doctype html>", &[]), "web page"),
            (DiskFormat::of(b""), "neither"),
        ] {
            assert!(found.unwrap_err().contains(cause), "{cause}");
        }
    }

    #[test]
    fn only_our_own_copies_are_known_as_ours() {
        let ours = InstallationId::from("bcdfgh");
        let checksum = Checksum::of(&[0xab; 32]);
        let build = ImageBuild { name: "a-1".into(), checksum, format: DiskFormat::Raw, size: Bytes(1) };
        assert!(ImageBuild::is_file_of(&ours, &build.file_name(&ours)));
        // The second is the disk of a VM in a group named `nodeherd`.
        for file in [&build.file_name(&"bcdfgj".into()), "nodeherd-bcdfgh-bcdf2345.qcow2", "debian-12.qcow2"]
        {
            assert!(!ImageBuild::is_file_of(&ours, file), "{file}");
        }
    }
}
