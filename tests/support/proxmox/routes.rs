//! Everything but the calls on one VM.

use sha2::{Digest, Sha256};

use super::*;

pub type Params = BTreeMap<String, String>;

pub fn only(params: &Params, allowed: &str) -> Result<(), Refusal> {
    params
        .keys()
        .find(|key| !allowed.split(' ').any(|name| name == *key))
        .map_or(Ok(()), |key| Err((400, key.clone())))
}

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
        match (method, &path[..]) {
            ("GET", ["cluster", "resources"]) => only(&params, "").map(|()| self.resources()),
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
            ("GET", ["nodes", node, "storage", storage, "content"]) => {
                only(&params, "content")?;
                self.check(&format!("/storage/{storage}"), "Datastore.Audit")?;
                Ok(self
                    .isos
                    .keys()
                    .filter(|(host, _)| host == node)
                    .map(|(_, volume)| json!({"volid": volume}))
                    .collect())
            }
            ("DELETE", ["nodes", node, "storage", storage, "content", volume]) => {
                self.check(&format!("/storage/{storage}"), "Datastore.Allocate")?;
                let key = (node.to_string(), volume.to_string());
                Ok(self.fork(node, "imgdel", move |pve| {
                    pve.isos.remove(&key).map(drop).ok_or((500, "no such file".into()))
                }))
            }
            (_, ["nodes", node, "qemu", id, rest @ ..]) => {
                self.on_vm(node, id.parse().unwrap(), (method, &rest.join("/")), params)
            }
            _ => Err((501, format!("Method '{method} {}' not implemented", request.path))),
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
            }
            all.push(node);
            for (storage, content, shared) in
                [("seeds", "iso", false), ("local-lvm", "images,rootdir", self.shares_disks)]
            {
                let entry = json!({"type": "storage", "node": name, "storage": storage, "content": content, "shared": u8::from(shared)});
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

    /// The real parser reads the fields in a fixed order, and the file last.
    fn upload(&mut self, node: &str, storage: &str, request: &Request) -> Result<Value, Refusal> {
        self.check(&format!("/storage/{storage}"), "Datastore.AllocateTemplate")?;
        let boundary =
            request.headers["content-type"].strip_prefix("multipart/form-data; boundary=").unwrap();
        let part = |name| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let pattern = format!(
            r#"(?s-u)\A{}\r\n\r\niso\r\n{}\r\n\r\nsha256\r\n{}\r\n\r\n(\w+)\r\n{}; filename="([\w.-]+\.iso)"\r\n[^\r]*\r\n\r\n(.*)\r\n--{boundary}--\r\n\z"#,
            part("content"),
            part("checksum-algorithm"),
            part("checksum"),
            part("filename"),
        );
        let found = regex::bytes::Regex::new(&pattern)
            .unwrap()
            .captures(&request.body)
            .ok_or((501, "wrong field order".into()))?;
        assert_eq!(hex::encode(Sha256::digest(&found[3])).as_bytes(), &found[1]);
        let (key, image) = (
            (node.into(), format!("{storage}:iso/{}", String::from_utf8_lossy(&found[2]))),
            found[3].to_vec(),
        );
        let receiver = self.hosts.iter().find(|(_, host)| host.is_online).unwrap().0.clone();
        Ok(self.fork(&receiver, "imgcopy", move |pve| {
            pve.isos.insert(key, image);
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
