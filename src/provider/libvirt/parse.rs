//! Reads what `virsh` prints.

use std::net::{IpAddr, Ipv4Addr};

use roxmltree::{Document, Node};

use super::domain::MARK_NAMESPACE;
use crate::{
    model::{Bytes, Failure, FailureCode, InstallationId, PciAddress, Power, VmName},
    provider::Result,
};

fn unreadable(what: &str) -> Failure {
    FailureCode::ProviderFailed.because(format!("virsh printed {what} that nodeherd cannot read"))
}

fn read_xml<T>(xml: &str, what: &str, read: impl FnOnce(Node) -> Option<T>) -> Result<T> {
    Document::parse(xml)
        .ok()
        .and_then(|document| read(document.root_element()))
        .ok_or_else(|| unreadable(what))
}

fn at<'a, 'x>(node: Node<'a, 'x>, path: &[&str]) -> Option<Node<'a, 'x>> {
    path.iter().try_fold(node, |node, name| node.children().find(|child| child.has_tag_name(*name)))
}

fn text_at(node: Node, path: &[&str]) -> Option<String> {
    at(node, path)?.text().map(String::from)
}

pub struct Domain {
    pub uuid: String,
    pub is_active: bool,
    pub mark: Option<Mark>,
    /// The host's PCI devices that it has.
    pub devices: Vec<PciAddress>,
}

pub struct Mark {
    pub installation: InstallationId,
    /// A copy of a domain has the mark too, but under another name.
    pub vm: VmName,
    pub pool: String,
}

pub fn domain(xml: &str) -> Result<Domain> {
    read_xml(xml, "a domain", |root| {
        let mark =
            root.descendants().find(|node| node.has_tag_name((MARK_NAMESPACE, "owner"))).and_then(|mark| {
                Some(Mark {
                    installation: mark.attribute("installation")?.into(),
                    vm: mark.attribute("vm")?.into(),
                    pool: mark.attribute("pool")?.into(),
                })
            });
        let devices = root.descendants().filter_map(pci_device).collect();
        Some(Domain { uuid: text_at(root, &["uuid"])?, is_active: root.has_attribute("id"), mark, devices })
    })
}

/// A network card can be passed through as an `interface` too.
fn pci_device(device: Node) -> Option<PciAddress> {
    let is_passed = device.has_tag_name("hostdev") || device.attribute("type") == Some("hostdev");
    let address = at(device, &["source", "address"]).filter(|_| is_passed)?;
    let number = |name| u32::from_str_radix(address.attribute(name)?.strip_prefix("0x")?, 16).ok();
    Some(PciAddress {
        domain: number("domain")?,
        bus: number("bus")?,
        slot: number("slot")?,
        function: number("function")?,
    })
}

pub struct Pool {
    pub uuid: String,
    /// Only a pool of files can hold copy-on-write disks.
    pub folder: Option<String>,
}

pub fn pool(xml: &str) -> Result<Pool> {
    read_xml(xml, "a storage pool", |root| {
        let holds_files = matches!(root.attribute("type")?, "dir" | "fs" | "netfs");
        Some(Pool {
            uuid: text_at(root, &["uuid"])?,
            folder: text_at(root, &["target", "path"]).filter(|_| holds_files),
        })
    })
}

/// The host's own IPv4 address on a network.
pub fn network_address(xml: &str) -> Option<Ipv4Addr> {
    let address = |node: Node| node.attribute("address")?.parse().ok();
    read_xml(xml, "a network", |root| {
        root.children().filter(|node| node.has_tag_name("ip")).find_map(address)
    })
    .ok()
}

pub struct Image {
    pub path: String,
    pub format: String,
    pub size: Bytes,
    /// How much of it has been written.
    pub allocation: Bytes,
    /// The path of the image that it is a layer on.
    pub backing: Option<String>,
}

pub fn image(xml: &str) -> Result<Image> {
    read_xml(xml, "a volume", |root| {
        Some(Image {
            path: text_at(root, &["target", "path"])?,
            format: at(root, &["target", "format"])?.attribute("type")?.into(),
            size: Bytes(text_at(root, &["capacity"])?.parse().ok()?),
            allocation: Bytes(text_at(root, &["allocation"]).and_then(|text| text.parse().ok()).unwrap_or(0)),
            backing: text_at(root, &["backingStore", "path"]),
        })
    })
}

pub struct Capabilities {
    pub arch: String,
    pub offers_kvm: bool,
}

pub fn capabilities(xml: &str) -> Result<Capabilities> {
    read_xml(xml, "capabilities", |root| {
        let offers_kvm = root
            .descendants()
            .any(|node| node.has_tag_name("domain") && node.attribute("type") == Some("kvm"));
        Some(Capabilities { arch: text_at(root, &["host", "cpu", "arch"])?, offers_kvm })
    })
}

/// Whether a fully expanded CPU description has Intel's or AMD's virtualisation.
pub fn has_virtualisation(cpu_xml: &str) -> Result<bool> {
    read_xml(cpu_xml, "a CPU", |root| {
        let is_on = |feature: &Node| feature.attribute("policy") != Some("disable");
        Some(
            root.children()
                .filter(is_on)
                .any(|feature| matches!(feature.attribute("name"), Some("vmx" | "svm"))),
        )
    })
}

#[derive(Debug, PartialEq)]
pub struct DomainStats {
    pub name: VmName,
    pub power: Power,
    pub memory: Bytes,
    /// What the guest has touched so far; the host's free memory does not show the rest as taken.
    pub resident: Bytes,
}

/// Reads `domstats --state --balloon`.
pub fn domain_stats(text: &str) -> Vec<DomainStats> {
    let mut domains: Vec<DomainStats> = Vec::new();
    for line in text.lines() {
        if let Some(name) = line.strip_prefix("Domain: '").and_then(|rest| rest.strip_suffix('\'')) {
            domains.push(DomainStats {
                name: name.into(),
                power: Power::Unsettled,
                memory: Bytes(0),
                resident: Bytes(0),
            });
        } else if let (Some(domain), Some((key, value))) = (domains.last_mut(), line.trim().split_once('=')) {
            // The numbers are libvirt's virDomainState.
            match (key, value.parse()) {
                ("state.state", Ok(1)) => domain.power = Power::Running,
                ("state.state", Ok(5)) => domain.power = Power::Off,
                ("balloon.maximum", Ok(kib)) => domain.memory = Bytes::from_kib(kib),
                ("balloon.rss", Ok(kib)) => domain.resident = Bytes::from_kib(kib),
                _ => {}
            }
        }
    }
    domains
}

/// Reads `nodememstats`: memory that is free or only caches files.
pub fn available_memory(text: &str) -> Result<Bytes> {
    let kib = |wanted: &str| {
        let (_, value) =
            text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == wanted)?;
        value.split_whitespace().next()?.parse::<u64>().ok()
    };
    let free = kib("free").ok_or_else(|| unreadable("memory figures"))?;
    Ok(Bytes::from_kib(free + kib("buffers").unwrap_or(0) + kib("cached").unwrap_or(0)))
}

/// Reads `nodeinfo`: the host's CPUs and memory.
pub fn host_size(text: &str) -> (Option<u32>, Option<Bytes>) {
    let number = |key| {
        text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse::<u64>().ok())
    };
    (number("CPU(s):").and_then(|cpus| cpus.try_into().ok()), number("Memory size:").map(Bytes::from_kib))
}

/// Reads `domifaddr`.
pub fn address(table: &str) -> Option<IpAddr> {
    table.split_whitespace().find_map(|word| word.split_once('/')?.0.parse::<Ipv4Addr>().ok()).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_output_causes_no_panic() {
        let stats = "Domain: 'a'\n  state.state=1\n  balloon.maximum=1048576\n  balloon.rss=524288\nfree   :   100 KiB\ncached :   7 KiB\n vnet0 52:54:00:00:00:01 ipv4 10.0.0.2/24";
        crate::sim::fuzz::fuzz(stats, |text| {
            (domain_stats(text), available_memory(text), address(text), host_size(text))
        });
        let xml = "<volume><uuid>1</uuid><capacity unit='bytes'>12</capacity><target><path>/a</path><format type='qcow2'/></target></volume>";
        crate::sim::fuzz::fuzz(xml, |text| {
            (domain(text), pool(text), image(text), capabilities(text), network_address(text))
        });
    }

    #[test]
    fn only_running_and_shut_off_are_believed() {
        let text = "Domain: 'a b'\n  state.state=1\n  balloon.maximum=2048\n  balloon.rss=1024\n\n\
                    Domain: 'off'\n  state.state=5\n\nDomain: 'paused'\n  state.state=3\n";
        let stats = domain_stats(text);
        let running = DomainStats {
            name: "a b".into(),
            power: Power::Running,
            memory: Bytes(2 << 20),
            resident: Bytes(1 << 20),
        };
        assert_eq!(stats[0], running);
        assert_eq!([stats[1].power, stats[2].power], [Power::Off, Power::Unsettled]);
    }

    #[test]
    fn kvm_needs_the_cpu_feature() {
        let cpu =
            |feature| format!("<cpu><model>x</model><feature policy='require' name='sse'/>{feature}</cpu>");
        assert_eq!(has_virtualisation(&cpu("<feature policy='require' name='svm'/>")), Ok(true));
        assert_eq!(has_virtualisation(&cpu("<feature policy='disable' name='vmx'/>")), Ok(false));
        assert_eq!(has_virtualisation(&cpu("")), Ok(false));
    }
}
