//! The calls on one VM.

use super::{routes::Params, schema::option, *};

fn die<T>(text: impl Into<String>) -> Result<T, Refusal> {
    Err((500, text.into()))
}

fn digest(guest: &Guest) -> String {
    nodeherd::internals::model::fingerprint(&json!(guest.config))
}

/// `STORAGE:SIZE` asks for a new disk. Every image has 3 GiB.
fn allocate(id: u64, key: String, value: String) -> (String, String) {
    let mut parts = value.split(',');
    let new = parts
        .next()
        .and_then(|volume| volume.split_once(':'))
        .filter(|(_, size)| size.parse::<f64>().is_ok());
    let Some((storage, size)) = new else { return (key, value) };
    let options: String =
        parts.filter(|part| !part.starts_with("import-from")).map(|part| format!(",{part}")).collect();
    let disk = format!("{storage}:vm-{id}-{key}{options},size={}G", if size == "0" { "3" } else { size });
    (key, disk)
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
            (_, "template") if guest.is_running => die("you can't convert a VM to template if VM is running"),
            (_, "template") => Ok(self.fork(node, "qmtemplate", move |pve| {
                pve.unlocked(&host, id, "")?.config.insert("template".into(), "1".into());
                Ok(())
            })),
            (_, "agent/file-read") if guest.get("agent") != "1" => die("No QEMU guest agent configured"),
            (_, "agent/file-read") => self
                .guest_log
                .as_ref()
                .map_or(die("QEMU guest agent is not running"), |log| Ok(json!({"content": log}))),
            (_, "resize") => Ok(self.fork(node, "resize", move |pve| {
                let disk = pve.unlocked(&host, id, "")?.config.get_mut(&params["disk"]).unwrap();
                *disk = disk.replace(option(disk, "size").unwrap(), &params["size"]);
                Ok(())
            })),
            (_, "status/start") => Ok(self.fork(node, "qmstart", move |pve| pve.start(&host, id))),
            (_, "status/suspend") if guest.config.contains_key("hostpci0") => {
                die("cannot suspend VM to disk due to passed-through PCI device(s)")
            }
            ("POST", action) => {
                let saves = action == "status/suspend";
                Ok(self.fork(node, "qmstop", move |pve| {
                    let is_full = saves && std::mem::take(&mut pve.cannot_save);
                    let guest = pve.unlocked(&host, id, "")?;
                    if saves && guest.config.contains_key("virtiofs0") {
                        return die(
                            "Cannot live-migrate, snapshot (with RAM), or hibernate a VM with: virtiofs",
                        );
                    }
                    if is_full {
                        guest.config.insert("lock".into(), "suspending".into());
                        return die("unable to save VM state and RAM");
                    }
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
        let most = self.hosts[host].cpus;
        if guest.get("cores").parse().unwrap_or(1) > most {
            return die(format!("MAX {most} vcpus allowed per VM on this node"));
        }
        let guest = self.local(host, id)?;
        guest.is_running = true;
        guest.config.remove("lock");
        Ok(())
    }

    fn configure(&mut self, node: &str, id: u64, mut params: Params) -> Result<Value, Refusal> {
        let old = self.guests.get(&id).cloned().unwrap_or_default();
        self.check_config(&format!("/vms/{id}"), &old, &params)?;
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
        guest.config.extend(params.into_iter().map(|(key, value)| allocate(id, key, value)));
        Ok(Value::Null)
    }

    pub(super) fn create_vm(&mut self, node: &str, mut params: Params) -> Result<Value, Refusal> {
        let (id, pool) = (params.remove("vmid").unwrap().parse::<u64>().unwrap(), params.remove("pool"));
        let object = pool.as_ref().map_or(format!("/vms/{id}"), |pool| format!("/pool/{pool}"));
        self.check(&object, "VM.Allocate")?;
        self.check_config(&object, &Guest::default(), &params)?;
        if params.get("scsi0").is_some_and(|disk| disk.contains("import-from") && !disk.contains(":0,")) {
            return Err((400, "scsi0".into()));
        }
        if let Some(holder) = self.guests.get(&id) {
            return die(format!(
                "unable to create VM {id} - VM {id} already exists on node '{}'",
                holder.node
            ));
        }
        let host = node.to_owned();
        if self.task_fault.is_none() {
            self.guests.insert(
                id,
                Guest {
                    node: host.clone(),
                    config: [("lock".into(), "create".into())].into(),
                    ..Guest::default()
                },
            );
        }
        let task = self.fork(node, "qmcreate", move |pve| {
            pve.guests.remove(&id);
            // The VM is in no pool yet.
            if params.contains_key("tags") && pve.release == Release::Nine {
                pve.check(&format!("/vms/{id}"), "VM.Config.Options")?;
            }
            let mut sources = params.values().filter_map(|drive| option(drive, "import-from"));
            if let Some(source) =
                sources.find(|source| !pve.imports.contains_key(&(host.clone(), source.to_string())))
            {
                return die(format!("unable to create VM {id} - could not get size of {source}"));
            }
            let config = params.into_iter().map(|(key, value)| allocate(id, key, value)).collect();
            pve.guests.insert(id, Guest { node: host, config, in_pool: pool.is_some(), is_running: false });
            Ok(())
        });
        self.tasks.get_mut(task.as_str().unwrap()).unwrap().due += 8;
        Ok(task)
    }

    fn clone_vm(&mut self, template: Guest, params: Params) -> Result<Value, Refusal> {
        let (id, source) = (params["newid"].parse::<u64>().unwrap(), template.node.clone());
        self.check(
            &params.get("pool").map_or(format!("/vms/{id}"), |pool| format!("/pool/{pool}")),
            "VM.Allocate",
        )?;
        let storage = params.get("storage").map_or("local-lvm", String::as_str);
        self.check(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
        let mut devices =
            template.config.iter().filter(|(key, _)| schema::matches(r"(net|hostpci|usb|virtiofs)\d+", key));
        devices.try_for_each(|(key, value)| self.check_resources(key, value))?;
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
