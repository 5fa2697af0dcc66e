//! The calls on one VM.

use super::{
    routes::{Params, only},
    *,
};

fn die<T>(text: impl Into<String>) -> Result<T, Refusal> {
    Err((500, text.into()))
}

fn digest(guest: &Guest) -> String {
    nodeherd::model::fingerprint(&json!(guest.config))
}

impl Pve {
    fn local(&mut self, node: &str, id: u64) -> Result<&mut Guest, Refusal> {
        let missing = format!("Configuration file 'nodes/{node}/qemu-server/{id}.conf' does not exist");
        self.guests.get_mut(&id).filter(|guest| guest.node == node).ok_or((500, missing))
    }

    fn unlocked(&mut self, node: &str, id: u64, allowed: &str) -> Result<&mut Guest, Refusal> {
        let guest = self.local(node, id)?;
        match guest.get("lock") {
            lock if lock.is_empty() || lock == allowed => Ok(guest),
            lock => die(format!("VM is locked ({lock})")),
        }
    }

    pub(super) fn on_vm(
        &mut self,
        node: &str,
        id: u64,
        call: (&str, &str),
        params: Params,
    ) -> Result<Value, Refusal> {
        let (privilege, allowed) = match call {
            ("GET", "config") => ("VM.Audit", ""),
            ("PUT", "config") => (
                "VM.Config.Options",
                "digest delete cores sockets memory balloon cpu net0 tags protection onboot ide2 ide3 scsi30 hostpci0 hostpci1",
            ),
            ("PUT", "resize") => ("VM.Config.Disk", "disk size"),
            ("POST", "clone") => ("VM.Clone", "newid name description pool full storage target"),
            ("POST", "status/start") => ("VM.PowerMgmt", ""),
            ("POST", "status/stop") => ("VM.PowerMgmt", if self.is_old { "" } else { "overrule-shutdown" }),
            ("POST", "status/shutdown") => ("VM.PowerMgmt", "timeout forceStop"),
            ("POST", "status/suspend") => ("VM.PowerMgmt", "todisk"),
            ("GET", "agent/file-read") => ("VM.GuestAgent.FileRead", "file"),
            ("DELETE", "") => ("VM.Allocate", "purge destroy-unreferenced-disks"),
            _ => return Err((501, "Method not implemented".into())),
        };
        self.check(&format!("/vms/{id}"), privilege)?;
        only(&params, allowed)?;
        let (guest, host) = (self.local(node, id)?.clone(), node.to_owned());
        match call {
            ("GET", "config") => Ok(guest
                .config
                .iter()
                .map(|(key, value)| (key.clone(), value.clone()))
                .chain([("digest".into(), digest(&guest))])
                .collect()),
            ("PUT", "config") => self.configure(node, id, params),
            (_, "clone") => self.clone_vm(guest, params),
            (_, "agent/file-read") => self
                .guest_log
                .as_ref()
                .map_or(die("QEMU guest agent is not running"), |log| Ok(json!({"content": log}))),
            (_, "resize") => Ok(self.fork(node, "resize", move |pve| {
                let disk = pve.unlocked(&host, id, "")?.config.get_mut(&params["disk"]).unwrap();
                *disk = disk.replace("size=3G", &format!("size={}", params["size"]));
                Ok(())
            })),
            (_, "status/start") => Ok(self.fork(node, "qmstart", move |pve| pve.start(&host, id))),
            (_, "status/suspend") if guest.config.contains_key("hostpci0") => {
                die("cannot suspend VM to disk due to passed-through PCI device(s)")
            }
            ("POST", action) => {
                let saves = action == "status/suspend";
                Ok(self.fork(node, "qmstop", move |pve| {
                    let guest = pve.unlocked(&host, id, "")?;
                    guest.is_running = false;
                    guest.config.extend(saves.then(|| ("lock".into(), "suspended".into())));
                    Ok(())
                }))
            }
            _ if guest.get("protection") == "1" => {
                die(format!("can't remove VM {id} - protection mode enabled"))
            }
            _ if guest.is_running => die(format!("VM {id} is running - destroy failed")),
            _ => Ok(self.fork(node, "qmdestroy", move |pve| {
                pve.unlocked(&host, id, "suspended")?;
                pve.guests.remove(&id);
                Ok(())
            })),
        }
    }

    fn start(&mut self, host: &str, id: u64) -> Result<(), Refusal> {
        let guest = self.unlocked(host, id, "suspended")?.clone();
        let mut isos = guest
            .config
            .values()
            .filter_map(|drive| drive.split(',').next().filter(|volume| volume.contains(":iso/")));
        if let Some(volume) = isos.find(|volume| !self.isos.contains_key(&(host.into(), volume.to_string())))
        {
            return die(format!("volume '{volume}' does not exist"));
        }
        if guest.is_running {
            return die(format!("VM {id} already running"));
        }
        let guest = self.local(host, id)?;
        guest.is_running = true;
        guest.config.remove("lock");
        Ok(())
    }

    fn configure(&mut self, node: &str, id: u64, mut params: Params) -> Result<Value, Refusal> {
        let vm = format!("/vms/{id}");
        for key in params.keys() {
            match key.trim_end_matches(|c: char| c.is_ascii_digit()) {
                "cores" | "sockets" | "cpu" => self.check(&vm, "VM.Config.CPU"),
                "memory" | "balloon" => self.check(&vm, "VM.Config.Memory"),
                "net" => self.check(&vm, "VM.Config.Network"),
                "ide" | "scsi" => {
                    self.check(&vm, "VM.Config.CDROM").and(self.check(&vm, "VM.Config.Cloudinit"))
                }
                "hostpci" => {
                    self.check(&vm, "VM.Config.HWType").and(self.check("/mapping/pci/gpu", "Mapping.Use"))
                }
                _ => Ok(()),
            }?;
        }
        if params
            .get("tags")
            .is_some_and(|tags| !regex::Regex::new("^([a-z0-9_][a-z0-9_+.-]*;?)*$").unwrap().is_match(tags))
        {
            return Err((400, "tags".into()));
        }
        let guest = self.unlocked(node, id, "")?;
        if params.remove("digest").is_some_and(|given| given != digest(guest)) {
            return die("checksum mismatch (file change by other user?)");
        }
        let number =
            |key: &str| params.get(key).or(guest.config.get(key)).and_then(|text| text.parse::<u64>().ok());
        if number("balloon") > number("memory") {
            return die("balloon value too large (must be smaller than assigned memory)");
        }
        params.remove("delete").unwrap_or_default().split(',').for_each(|key| _ = guest.config.remove(key));
        guest.config.extend(params);
        Ok(Value::Null)
    }

    fn clone_vm(&mut self, template: Guest, params: Params) -> Result<Value, Refusal> {
        let (id, source) = (params["newid"].parse::<u64>().unwrap(), template.node.clone());
        self.check(
            &params.get("pool").map_or(format!("/vms/{id}"), |pool| format!("/pool/{pool}")),
            "VM.Allocate",
        )?;
        self.check("/storage/local-lvm", "Datastore.AllocateSpace")?;
        self.check("/sdn/zones/localnetwork/vmbr0", "SDN.Use")?;
        match (params.get("target"), params.contains_key("full")) {
            (_, false) if params.contains_key("storage") => {
                return die("parameter 'storage' not allowed for linked clones");
            }
            (Some(target), _) if !self.shares_disks => {
                return die(format!("can't clone VM to node '{target}' (VM uses local storage)"));
            }
            _ if self.guests.contains_key(&id) => {
                return die(format!("unable to create VM {id}: config file already exists"));
            }
            (_, false) if self.cannot_link => {
                return die("Linked clone feature is not supported for 'local-lvm:base' (scsi0)");
            }
            _ => {}
        }
        // A clone that fails removes itself.
        if self.task_fault.is_none() {
            self.guests.insert(
                id,
                Guest {
                    node: source.clone(),
                    config: [("lock".into(), "clone".into())].into(),
                    ..Guest::default()
                },
            );
        }
        let task = self.fork(&source, "qmclone", move |pve| {
            let mut clone = Guest {
                node: params.get("target").cloned().unwrap_or(template.node.clone()),
                in_pool: params.contains_key("pool"),
                ..template
            };
            clone.config.remove("template");
            clone.config.extend(["name", "description"].map(|key| (key.into(), params[key].clone())));
            let mac = format!("{:02X}:{:02X}:{:02X}", id >> 16 & 255, id >> 8 & 255, id & 255);
            clone.config.insert("net0".into(), clone.get("net0").replace("00:00:01", &mac));
            pve.guests.insert(id, clone);
            Ok(())
        });
        self.tasks.get_mut(task.as_str().unwrap()).unwrap().due += 8;
        Ok(task)
    }
}
