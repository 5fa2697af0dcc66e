//! Everything but the calls on one VM.

use sha2::{Digest, Sha256, Sha512};

use super::*;

pub type Params = BTreeMap<String, String>;

impl Pve {
    pub(super) fn route(&mut self, request: &Request) -> Result<Value, Refusal> {
        let method = request.method.as_str();
        if request.headers.get("authorization") != Some(&format!("PVEAPIToken={TOKEN}")) {
            return Err((401, "invalid token value!".into()));
        }
        let takes_body = matches!(method, "POST" | "PUT");
        if request.headers.contains_key("transfer-encoding") || (!takes_body && !request.body.is_empty()) {
            return Err((501, "unexpected content".into()));
        }
        let decode = |part: &str| pairs(part.as_bytes()).remove(0).0;
        let path: Vec<_> =
            request.path.strip_prefix("/api2/json/").unwrap_or("?").split('/').map(decode).collect();
        let path: Vec<_> = path.iter().map(String::as_str).collect();
        if let ["nodes", node, ..] = path[..]
            && node != "localhost"
            && !self.hosts.get(node).is_some_and(|host| host.is_online)
        {
            return Err((595, "No route to host".into()));
        }
        if let ("POST", ["nodes", node, "storage", storage, "upload"]) = (method, &path[..]) {
            return self.upload(node, storage, request);
        }
        let params: Params =
            if takes_body { pairs(&request.body) } else { request.query.clone() }.into_iter().collect();
        self.check_call(method, &path, &params)?;
        match (method, &path[..]) {
            ("GET", ["version"]) => Ok(json!({"version": match self.release {
                Release::Early8 => "8.1.4",
                Release::Late8 => "8.4.1",
                Release::Nine => "9.2.11",
            }})),
            ("GET", ["cluster", "resources"]) => Ok(self.resources()),
            ("GET", ["cluster", "options"]) if self.check("/", "Sys.Audit").is_err() => {
                Ok(json!({"allowed-tags": []}))
            }
            ("GET", ["cluster", "options"]) => Ok(json!({
                "user-tag-access": {"user-allow": if self.limits_tags { "existing" } else { "free" }},
                "registered-tags": self.registered_tags,
            })),
            ("GET", ["nodes", _, "network"]) => {
                let bridges = [json!({"iface": "vmbr0"}), json!({"iface": "vmbr1", "gateway": "10.0.0.1"})];
                let path =
                    |bridge: &Value| format!("/sdn/zones/localnetwork/{}", bridge["iface"].as_str().unwrap());
                Ok(bridges
                    .into_iter()
                    .filter(|bridge| self.check(&path(bridge), "SDN.Use").is_ok())
                    .collect())
            }
            ("POST", ["nodes", node, "qemu"]) => self.create_vm(node, params),
            ("GET", ["access", "permissions"]) => {
                let granted: serde_json::Map<_, _> =
                    self.privileges(&params["path"]).iter().map(|one| (one.to_string(), 1.into())).collect();
                Ok(json!({&params["path"]: granted}))
            }
            ("GET", ["cluster", "mapping", "pci"]) => {
                let devices = self.hosts.iter().flat_map(|(name, host)| {
                    (0..host.gpus).map(move |slot| format!("id=10de:2684,node={name},path=0000:0{slot}:00"))
                });
                Ok(json!([{"id": "gpu", "map": devices.collect::<Vec<_>>()}]))
            }
            ("GET", ["cluster", "sdn", "vnets", name]) => Err((500, format!("sdn '{name}' does not exist"))),
            ("GET", ["nodes", _, "certificates", "info"]) => {
                Ok(json!([{"filename": "pve-root-ca.pem", "fingerprint": "AA:BB"}]))
            }
            ("GET", ["nodes", node, "tasks", id, "status"]) => {
                let task = self
                    .tasks
                    .get(*id)
                    .filter(|_| id.split(':').nth(1) == Some(node))
                    .ok_or((400, "upid".into()))?;
                Ok(if task.due > self.clock {
                    json!({"status": "running"})
                } else {
                    json!({"status": "stopped", "exitstatus": task.end})
                })
            }
            ("GET", ["nodes", _, "tasks", id, "log"]) => Ok(
                json!([{"n": 1, "t": "kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory"}, {"n": 2, "t": format!("TASK ERROR: {}", self.tasks[*id].end)}]),
            ),
            ("GET", ["nodes", node, "qemu"]) => {
                let local = self.visible().filter(|(_, guest)| guest.node == *node);
                Ok(local.map(|(id, guest)| describe(*id, guest, Some(guest), json!({}))).collect())
            }
            ("GET", ["nodes", node, "storage", _, "content"]) => {
                let local = self.files_of(&params["content"]).iter().filter(|((host, _), _)| host == node);
                Ok(local.map(|((_, volume), file)| json!({"volid": volume, "size": file.len()})).collect())
            }
            ("DELETE", ["nodes", node, "storage", _, "content", volume]) => {
                let key = (node.to_string(), volume.to_string());
                Ok(self.fork(node, "imgdel", move |pve| {
                    pve.isos
                        .remove(&key)
                        .or(pve.imports.remove(&key))
                        .map(drop)
                        .ok_or((500, "no such file".into()))
                }))
            }
            (_, ["nodes", node, "qemu", id, rest @ ..]) => {
                self.on_vm(node, id.parse().unwrap(), (method, &rest.join("/")), params)
            }
            _ => unreachable!("the schema has no such call"),
        }
    }

    fn visible(&self) -> impl Iterator<Item = (&u64, &Guest)> {
        self.guests.iter().filter(|(id, _)| self.check(&format!("/vms/{id}"), "VM.Audit").is_ok())
    }

    fn resources(&self) -> Value {
        let mut all = Vec::new();
        for (name, host) in &self.hosts {
            let mut node = json!({"type": "node", "node": name, "status": if host.is_online { "online" } else { "offline" }});
            if host.is_online && self.check("/nodes", "Sys.Audit").is_ok() {
                let touched = self
                    .guests
                    .values()
                    .filter(|guest| guest.node == *name && guest.is_running)
                    .map(|guest| guest.memory() / 4);
                (node["maxmem"], node["mem"]) = (host.memory.into(), touched.sum::<u64>().into());
                node["maxcpu"] = host.cpus.into();
            }
            if host.is_in_maintenance {
                node["hastate"] = "maintenance".into();
            }
            all.push(node);
            for (storage, content, shared, size) in [
                (&*self.files.0, &*self.files.1, false, 50),
                ("local-lvm", "images,rootdir", self.shares_disks, 100),
                ("tank", "images", false, 900),
            ] {
                let status = if host.is_online && host.dead_storage != Some(storage) {
                    "available"
                } else {
                    "unknown"
                };
                let entry = json!({
                    "type": "storage", "node": name, "storage": storage, "content": content, "shared": u8::from(shared),
                    "status": status, "maxdisk": size * GIB, "disk": GIB,
                });
                all.extend(
                    self.check(&format!("/storage/{storage}"), "Datastore.Audit").ok().map(|()| entry),
                );
            }
        }
        for (id, guest) in self.visible() {
            let statistics = self.statistics.get(id).filter(|_| self.hosts[&guest.node].is_online);
            all.push(describe(
                *id,
                guest,
                statistics,
                json!({"type": "qemu", "node": guest.node, "status": "unknown"}),
            ));
        }
        all.into()
    }

    fn files_of(&mut self, content: &str) -> &mut BTreeMap<(String, String), Vec<u8>> {
        if content == "iso" { &mut self.isos } else { &mut self.imports }
    }

    /// The real parser reads the fields in a fixed order, and the file last.
    fn upload(&mut self, node: &str, storage: &str, request: &Request) -> Result<Value, Refusal> {
        let boundary =
            request.headers["content-type"].strip_prefix("multipart/form-data; boundary=").unwrap();
        let part = |name| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let names = ["content", "checksum-algorithm", "checksum", "filename"];
        let fields: String =
            names[..3].iter().map(|name| format!(r"{}\r\n\r\n(\w+)\r\n", part(name))).collect();
        let head = format!(r#"(?-u)\A{fields}{}; filename="([^"]+)"\r\n[^\r]*\r\n\r\n"#, part(&"filename"));
        let found =
            regex::bytes::Regex::new(&head).unwrap().captures(&request.body[..request.body.len().min(2048)]);
        let found = found.ok_or((501, "wrong field order".into()))?;
        let file = request.body[found[0].len()..]
            .strip_suffix(format!("\r\n--{boundary}--\r\n").as_bytes())
            .unwrap()
            .to_vec();
        let params: Params = (1..)
            .zip(names)
            .map(|(index, name)| (name.into(), String::from_utf8_lossy(&found[index]).into()))
            .collect();
        self.check_call("POST", &["nodes", node, "storage", storage, "upload"], &params)?;

        let (content, name) = (params["content"].clone(), &params["filename"]);
        if !schema::matches(
            if content == "iso" { r".+\.(iso|img)" } else { r"[\w.+=-]+\.(ova|qcow2|raw|vmdk)" },
            name,
        ) {
            return Err((400, "filename".into()));
        }
        if storage != self.files.0 || !self.files.1.contains(&content) {
            return Err((500, format!("storage '{storage}' does not support '{content}' content")));
        }
        let sum = match &*params["checksum-algorithm"] {
            "sha512" => hex::encode(Sha512::digest(&file)),
            _ => hex::encode(Sha256::digest(&file)),
        };
        let fault = match name.ends_with(".qcow2") == file.starts_with(b"QFI\xfb") {
            true => (sum != params["checksum"]).then(|| format!("checksum mismatch: got '{sum}'")),
            false => Some("Image is not in the format that its name gives".into()),
        };
        let key = (node.into(), format!("{storage}:{content}/{name}"));
        let receiver = self.hosts.iter().find(|(_, host)| host.is_online).unwrap().0.clone();
        Ok(self.fork(&receiver, "imgcopy", move |pve| {
            fault.map_or(Ok(()), |fault| Err((500, fault)))?;
            pve.files_of(&content).insert(key, file);
            Ok(())
        }))
    }
}

fn describe(id: u64, guest: &Guest, statistics: Option<&Guest>, mut entry: Value) -> Value {
    entry["vmid"] = id.into();
    for key in ["tags", "lock"].into_iter().filter(|key| guest.config.contains_key(*key)) {
        entry[key] = guest.get(key).into();
    }
    if let Some(seen) = statistics {
        entry["name"] = seen.config.get("name").cloned().unwrap_or(format!("VM {id}")).into();
        entry["status"] = if seen.is_running { "running" } else { "stopped" }.into();
        entry["template"] = seen.get("template").into();
        (entry["maxmem"], entry["mem"]) =
            (seen.memory().into(), (u64::from(seen.is_running) * seen.memory() / 4).into());
    }
    entry
}
