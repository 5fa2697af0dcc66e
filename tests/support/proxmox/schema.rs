//! Each call's parameters and privileges, as the source of Proxmox VE 8 and 9 declares them.

use std::{
    collections::HashMap,
    sync::{LazyLock, Mutex},
};

use regex::Regex;

use super::{routes::Params, *};

/// The call; the privileges on its VM or storage, of which one is enough; and its parameters.
///
/// A parameter reads `NAME=PATTERN`, after a `!` if it is required. `CONFIG` stands for all of [`CONFIG`].
const CALLS: &[(&str, &str, &str)] = &[
    ("GET version", "", ""),
    ("GET access/permissions", "", "path=/.* userid=.+"),
    ("GET cluster/resources", "", "type=vm|storage|node|sdn"),
    ("GET cluster/options", "", ""),
    ("GET cluster/mapping/pci", "", "check-node=ID"),
    ("GET cluster/sdn/vnets/*", "", "running=BOOL pending=BOOL"),
    ("GET nodes/*/certificates/info", "", ""),
    ("GET nodes/*/network", "", "type=bridge|bond|eth|vlan|any_bridge|any_local_bridge"),
    ("GET nodes/*/tasks/*/status", "", ""),
    ("GET nodes/*/tasks/*/log", "", r"start=\d+ limit=\d+"),
    (
        "GET nodes/*/storage/*/content",
        "Datastore.Audit Datastore.AllocateSpace",
        r"content=iso|import|images vmid=\d+",
    ),
    ("DELETE nodes/*/storage/*/content/*", "Datastore.Allocate", r"delay=\d+"),
    (
        "POST nodes/*/storage/*/upload",
        "Datastore.AllocateTemplate",
        "!content=iso|vztmpl|import !filename=.{1,255} checksum=[0-9a-f]+ checksum-algorithm=md5|sha(1|224|256|384|512)",
    ),
    ("GET nodes/*/qemu", "", "full=BOOL"),
    ("POST nodes/*/qemu", "", "!vmid=VMID pool=POOL storage=ID start=BOOL CONFIG"),
    ("DELETE nodes/*/qemu/*", "VM.Allocate", "purge=BOOL destroy-unreferenced-disks=BOOL"),
    ("GET nodes/*/qemu/*/config", "VM.Audit", "current=BOOL"),
    ("PUT nodes/*/qemu/*/config", "", r"digest=\w{1,40} delete=[\w,-]+ CONFIG"),
    (
        "PUT nodes/*/qemu/*/resize",
        "VM.Config.Disk",
        r"!disk=(scsi|virtio|sata|ide)\d+ !size=\+?\d+(\.\d+)?[KMGT]?",
    ),
    (
        "POST nodes/*/qemu/*/clone",
        "VM.Clone",
        "!newid=VMID name=DNS description=(?s).* pool=POOL full=BOOL storage=ID target=ID format=raw|qcow2|vmdk",
    ),
    ("POST nodes/*/qemu/*/template", "VM.Allocate", r"disk=\w+"),
    ("POST nodes/*/qemu/*/status/start", "VM.PowerMgmt", r"timeout=\d+"),
    ("POST nodes/*/qemu/*/status/stop", "VM.PowerMgmt", r"timeout=\d+ overrule-shutdown=BOOL"),
    ("POST nodes/*/qemu/*/status/shutdown", "VM.PowerMgmt", r"timeout=\d+ forceStop=BOOL"),
    ("POST nodes/*/qemu/*/status/suspend", "VM.PowerMgmt", "todisk=BOOL statestorage=ID"),
    ("GET nodes/*/qemu/*/agent/file-read", "VM.GuestAgent.FileRead VM.GuestAgent.Unrestricted", "!file=.+"),
];

const DRIVE: &str = r"[\w.-]+:[\w./+=-]+(,(media=(cdrom|disk)|discard=(on|ignore)|iothread=BOOL|serial=[\w-]{1,20}|import-from=[\w.-]+:[\w./+=-]+))*";

/// A VM's keys, each with its values and what it takes to set or delete it. A drive's privilege depends on its value.
const CONFIG: &[(&str, &str, &str)] = &[
    ("cores|sockets|vcpus", r"[1-9]\d*", "VM.Config.CPU"),
    ("cpu", r"[\w.-]+", "VM.Config.CPU"),
    ("memory|balloon", r"\d+", "VM.Config.Memory"),
    ("machine", r"q35|pc", "VM.Config.HWType"),
    ("scsihw", "lsi|lsi53c810|virtio-scsi-pci|virtio-scsi-single|megasas|pvscsi", "VM.Config.HWType"),
    ("serial[0-3]", "socket", "VM.Config.HWType"),
    ("hostpci([0-9]|1[0-5])", r"mapping=ID(,pcie=BOOL)?", "VM.Config.HWType"),
    ("name", "DNS", "VM.Config.Options"),
    ("description", "(?s).*", "VM.Config.Options"),
    ("bios", "seabios|ovmf", "VM.Config.Options"),
    ("ostype", "l24|l26|other", "VM.Config.Options"),
    ("onboot|protection|agent", "BOOL", "VM.Config.Options"),
    ("tags", "(?i)([a-z0-9_][a-z0-9_+.-]*;?)*", "VM.Config.Options"),
    ("boot", r"order=[\w;]+", "VM.Config.Disk"),
    (
        r"net\d+",
        r"(?i)(virtio|e1000)(=([0-9a-f]{2}:){5}[0-9a-f]{2})?(,(bridge=ID|tag=\d+|firewall=BOOL))*",
        "VM.Config.Network",
    ),
    ("scsi([12]?[0-9]|30)|ide[0-3]|sata[0-5]|virtio([0-9]|1[0-5])", DRIVE, ""),
    ("efidisk0", r"ID:\d+(,(efitype=[24]m|pre-enrolled-keys=BOOL))*", ""),
];

pub fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Regex>>> = LazyLock::new(Mutex::default);
    let compile = || {
        let formats = [
            ("VMID", "[1-9][0-9]{2,8}"),
            ("POOL", "ID(/ID){0,2}"),
            ("DNS", r"([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"),
            ("BOOL", "[01]"),
            ("ID", "[a-zA-Z][a-zA-Z0-9_.-]*"),
        ];
        let pattern =
            formats.iter().fold(pattern.to_owned(), |pattern, (name, format)| pattern.replace(name, format));
        regex::RegexBuilder::new(&format!("^(?:{pattern})$")).build().unwrap()
    };
    COMPILED.lock().unwrap().entry(pattern.into()).or_insert_with(compile).is_match(text)
}

fn config_key(key: &str) -> Option<(&'static str, &'static str)> {
    CONFIG.iter().find(|(keys, ..)| matches(keys, key)).map(|(_, values, privilege)| (*values, *privilege))
}

pub fn option<'a>(value: &'a str, key: &str) -> Option<&'a str> {
    value.split(',').find_map(|part| part.strip_prefix(key)?.strip_prefix('='))
}

impl Pve {
    pub(super) fn check_call(&self, method: &str, path: &[&str], params: &Params) -> Result<(), Refusal> {
        let is_it = |call: &str| {
            let parts: Vec<_> = call.split([' ', '/']).collect();
            parts[0] == method
                && parts.len() == path.len() + 1
                && parts[1..].iter().zip(path).all(|(part, given)| *part == "*" || part == given)
        };
        let unknown = (501, format!("Method '{method} /{}' not implemented", path.join("/")));
        let (_, privileges, declared) = CALLS.iter().find(|(call, ..)| is_it(call)).ok_or(unknown)?;
        let privileges = match self.release {
            Release::Early8 | Release::Late8 if privileges.contains("GuestAgent") => "VM.Monitor",
            _ => privileges,
        };
        if let ["nodes", _, kind, id, ..] = path
            && !privileges.is_empty()
        {
            let object = format!("/{}/{id}", if *kind == "qemu" { "vms" } else { kind });
            privileges
                .split(' ')
                .map(|privilege| self.check(&object, privilege))
                .reduce(Result::or)
                .unwrap()?;
        }
        let own = || declared.split(' ').filter_map(|parameter| parameter.split_once('='));
        for (key, value) in params {
            let pattern =
                own().find(|(name, _)| name.trim_start_matches('!') == key).map(|(_, pattern)| pattern);
            let pattern =
                pattern.or_else(|| Some(config_key(key).filter(|_| declared.ends_with("CONFIG"))?.0));
            let is_too_new = self.release == Release::Early8
                && (key == "overrule-shutdown" || (method == "POST" && value == "import"));
            if is_too_new || !pattern.is_some_and(|pattern| matches(pattern, value)) {
                return Err((400, key.clone()));
            }
        }
        let mut required = own().filter_map(|(name, _)| name.strip_prefix('!'));
        required.find(|name| !params.contains_key(*name)).map_or(Ok(()), |name| Err((400, name.into())))
    }

    /// `object` is the VM, or the pool that it is about to be made in. `old` is what it has now.
    pub(super) fn check_config(&self, object: &str, old: &Guest, params: &Params) -> Result<(), Refusal> {
        let deleted = params.get("delete").into_iter().flat_map(|keys| keys.split(','));
        for key in
            params.keys().map(String::as_str).chain(deleted).filter(|key| !["digest", "delete"].contains(key))
        {
            let (_, privilege) = config_key(key).ok_or((500, format!("only root can set '{key}' config")))?;
            let values = [old.get(key), params.get(key).map_or("", String::as_str)];
            for drive in values.iter().filter(|drive| privilege.is_empty() && !drive.is_empty()) {
                let is_cd = option(drive, "media") == Some("cdrom");
                self.check(object, if is_cd { "VM.Config.CDROM" } else { "VM.Config.Disk" })?;
                if drive.contains("cloudinit") {
                    self.check(object, "VM.Config.Cloudinit")?;
                }
            }
            if !privilege.is_empty() {
                self.check(object, privilege)?;
            }
            self.check_resources(key, values[1])?;
            if key == "tags" {
                self.check_tags(values)?;
            }
        }
        Ok(())
    }

    /// What a key's value uses outside the VM.
    pub(super) fn check_resources(&self, key: &str, value: &str) -> Result<(), Refusal> {
        if let Some(bridge) = option(value, "bridge").filter(|_| key.starts_with("net")) {
            self.check(&format!("/sdn/zones/localnetwork/{bridge}"), "SDN.Use")?;
        }
        for (prefix, kind, name) in
            [("hostpci", "pci", "mapping"), ("usb", "usb", "mapping"), ("virtiofs", "dir", "dirid")]
        {
            if let Some(id) = option(value, name).filter(|_| key.starts_with(prefix)) {
                self.check(&format!("/mapping/{kind}/{id}"), "Mapping.Use")?;
            }
        }
        let is_drive = config_key(key).is_some_and(|(_, privilege)| privilege.is_empty());
        for volume in value.split(',').take(1).chain(option(value, "import-from")).filter(|_| is_drive) {
            let Some((storage, name)) = volume.split_once(':') else { continue };
            let path = format!("/storage/{storage}");
            let may_allocate = self.check(&path, "Datastore.AllocateSpace");
            if name.contains('/') {
                may_allocate.or(self.check(&path, "Datastore.Audit"))
            } else {
                may_allocate
            }?;
        }
        Ok(())
    }

    /// Only the tags that are added or removed count.
    fn check_tags(&self, values: [&str; 2]) -> Result<(), Refusal> {
        let [old, new] =
            values.map(|tags| tags.split(';').filter(|tag| !tag.is_empty()).collect::<BTreeSet<_>>());
        let is_limited = |tag: &&str| self.limits_tags || self.registered_tags.contains(tag);
        if old.symmetric_difference(&new).any(is_limited) { self.check("/", "Sys.Modify") } else { Ok(()) }
    }
}
