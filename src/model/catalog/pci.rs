//! PCI devices that a zone hands out to its VMs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u32,
    pub(crate) slot: u32,
    pub(crate) function: u32,
}

impl FromStr for PciAddress {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (device, function) = text.trim().split_once('.')?;
            let number = |hex| u32::from_str_radix(hex, 16).ok();
            let (domain, bus, slot) = match device.split(':').map(number).collect::<Option<Vec<_>>>()?[..] {
                [bus, slot] => (0, bus, slot),
                [domain, bus, slot] => (domain, bus, slot),
                _ => return None,
            };
            Some(Self { domain, bus, slot, function: number(function)? })
        };
        let address = read().filter(|it| it.bus <= 0xff && it.slot <= 0x1f && it.function <= 7);
        address.ok_or(format!("`{text}` is not a PCI address as lspci prints it, such as \"0000:01:00.0\""))
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.{}", self.domain, self.bus, self.slot, self.function)
    }
}

/// By pool: its devices, each as the addresses of its functions.
pub type PciPools = BTreeMap<String, Vec<Vec<PciAddress>>>;

/// One device from each of the `wanted` pools, or the first pool that has none left.
pub(crate) fn pick_devices<'a>(
    pools: &PciPools,
    wanted: &'a [String],
    mut taken: BTreeSet<PciAddress>,
) -> Result<Vec<PciAddress>, &'a str> {
    let mut picked = Vec::new();
    for pool in wanted {
        let mut devices = pools.get(pool).into_iter().flatten();
        let free = devices.find(|device| !device.iter().any(|address| taken.contains(address)));
        let free = free.ok_or(pool.as_str())?;
        taken.extend(free);
        picked.extend(free);
    }
    Ok(picked)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(text: &str) -> Vec<PciAddress> {
        text.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn an_address_is_read_as_lspci_prints_it() {
        assert_eq!(addresses("0A:1f.7"), addresses("0000:0a:1f.7"));
        assert_eq!(addresses("0A:1f.7")[0].to_string(), "0000:0a:1f.7");
        for text in ["", "01:00", "01:20.0", "01:00.8", "10de:2684", "0:0:01:00.0"] {
            assert!(text.parse::<PciAddress>().is_err(), "{text}");
        }
    }

    #[test]
    fn no_device_is_given_out_twice() {
        let devices = ["01:00.0 01:00.1", "02:00.0 02:00.1", "03:00.0"].map(addresses);
        let pools = PciPools::from([("gpu".into(), devices.into())]);
        let two = ["gpu".into(), "gpu".into()];
        let pick = |taken| pick_devices(&pools, &two, addresses(taken).into_iter().collect());
        assert_eq!(pick("01:00.1"), Ok(addresses("02:00.0 02:00.1 03:00.0")));
        assert_eq!(pick("01:00.1 03:00.0"), Err("gpu"));
    }
}
