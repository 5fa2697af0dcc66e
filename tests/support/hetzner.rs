//! A Hetzner Cloud project, after its OpenAPI description. Time passes by requests.

use std::collections::BTreeMap;

use nodeherd::internals::provider::{hetzner::HetznerSettings, web::ApiToken};

use super::{Value, fake_api::*, json, text};

pub const TOKEN: &str = "jEheVytlAoFl7F8MqUQ7jAo2hOXASztX";
const CREATE_FIELDS: &str = "name server_type image location user_data labels ssh_keys networks firewalls placement_group public_net start_after_create";

/// The status and the code of an error.
type Refusal = (u16, &'static str);

struct Action {
    due: u64,
    server: u64,
    /// The server's status afterwards.
    result: &'static str,
    error: Option<&'static str>,
}

#[derive(Default)]
pub struct Project {
    /// Each has the request that made it, under `request`.
    pub servers: BTreeMap<u64, Value>,
    pub placement_groups: BTreeMap<u64, Value>,
    pub sold_out: Vec<&'static str>,
    pub quota: Option<usize>,
    /// So many of the next requests get 429.
    pub throttled: u32,
    /// The next action ends with this code.
    pub action_fault: Option<&'static str>,
    actions: BTreeMap<u64, Action>,
    clock: u64,
}

impl Project {
    pub fn plant(&mut self, name: &str, labels: Value) -> u64 {
        self.clock += 1;
        let server = json!({"id": self.clock, "name": name, "status": "running", "labels": labels, "public_net": {"ipv4": null, "ipv6": null}, "private_net": []});
        self.servers.insert(self.clock, server);
        self.clock
    }

    pub fn named(&self, name: &str) -> Option<Value> {
        self.servers.values().find(|server| server["name"] == name).cloned()
    }

    fn begin(&mut self, server: u64, result: &'static str) -> Value {
        let id = self.actions.len() as u64 + 1;
        self.actions
            .insert(id, Action { due: self.clock + 2, server, result, error: self.action_fault.take() });
        self.action(id)
    }

    fn action(&self, id: u64) -> Value {
        match &self.actions[&id] {
            action if action.due > self.clock => {
                json!({"id": id, "status": "running", "progress": 100, "error": null})
            }
            Action { error: Some(code), .. } => {
                json!({"id": id, "status": "error", "error": {"code": code, "message": "Action failed"}})
            }
            _ => json!({"id": id, "status": "success", "error": null}),
        }
    }

    fn tick(&mut self) {
        self.clock += 1;
        for action in
            self.actions.values_mut().filter(|action| action.due <= self.clock && action.error.is_none())
        {
            match (std::mem::take(&mut action.result), self.servers.get_mut(&action.server)) {
                ("", _) | (_, None) => {}
                ("gone", _) => _ = self.servers.remove(&action.server),
                (status, Some(server)) => server["status"] = status.into(),
            }
        }
        for (id, group) in &mut self.placement_groups {
            group["servers"] = self
                .servers
                .values()
                .filter(|server| server["request"]["placement_group"] == *id)
                .map(|server| server["id"].clone())
                .collect();
        }
    }

    fn collection(&self, name: &str) -> Option<Vec<Value>> {
        Some(match name {
            "servers" => self.servers.values().cloned().collect(),
            "placement_groups" => self.placement_groups.values().cloned().collect(),
            "networks" => vec![json!({"id": 202, "name": "cluster"})],
            "firewalls" => vec![json!({"id": 303, "name": "nodes"})],
            "ssh_keys" => vec![json!({"id": 101, "name": "admin"})],
            "images" => vec![json!({"id": 7, "name": "debian-12"})],
            "locations" => vec![json!({"id": 1, "name": "fsn1"}), json!({"id": 2, "name": "hel1"})],
            "server_types" => vec![
                json!({"name": "cpx22", "cores": 2, "memory": 4.0, "prices": [{"location": "fsn1"}, {"location": "hel1"}],
                       "locations": [{"name": "fsn1", "deprecation": null}, {"name": "hel1", "deprecation": null}]}),
                json!({"name": "cx22", "cores": 2, "memory": 4.0, "prices": [{"location": "fsn1"}], "locations": [
                    {"name": "fsn1", "deprecation": {"announced": "2025-10-16T06:00:00+00:00", "unavailable_after": "2026-01-01T00:00:00+00:00"}},
                ]}),
            ],
            _ => return None,
        })
    }

    fn page(&self, name: &str, query: &[(String, String)]) -> Result<Value, Refusal> {
        let (mut all, mut page, mut size) = (self.collection(name).ok_or((404, "not_found"))?, 1, 25);
        let selects = |item: &Value, term: &str| {
            term.split_once('=')
                .map_or(item["labels"].get(term).is_some(), |(key, value)| item["labels"][key] == value)
        };
        for (key, value) in query {
            match key.as_str() {
                "name" => all.retain(|item| item["name"] == *value),
                "label_selector" => all.retain(|item| value.split(',').all(|term| selects(item, term))),
                "page" => page = value.parse().unwrap(),
                "per_page" => size = value.parse::<usize>().unwrap().min(50),
                "sort" if value == "id:asc" => {}
                _ => return Err((400, "invalid_input")),
            }
        }
        let next = (all.len() > page * size).then_some(page + 1);
        let items: Value = all.into_iter().skip((page - 1) * size).take(size).collect();
        Ok(
            json!({name: items, "meta": {"pagination": {"page": page, "next_page": next, "last_page": null, "total_entries": null}}}),
        )
    }

    fn create(&mut self, request: Value) -> Result<Value, Refusal> {
        let (name, location) = (text(&request["name"]), text(&request["location"]));
        let items = |key: &str| request[key].as_array().into_iter().flatten();
        let is_valid =
            request.as_object().unwrap().keys().all(|key| CREATE_FIELDS.split(' ').any(|field| field == key))
                && text(&request["user_data"]).len() <= 32 * 1024
                && (&request["server_type"], &request["image"]) == (&json!("cpx22"), &json!("debian-12"))
                && items("networks").all(|id| *id == 202)
                && items("firewalls").all(|entry| entry["firewall"] == 303);
        let group = request["placement_group"].as_u64().map(|id| self.placement_groups.get(&id));
        match group {
            _ if !is_valid => return Err((400, "invalid_input")),
            _ if self.named(&name).is_some() => return Err((409, "uniqueness_error")),
            _ if self.quota.is_some_and(|quota| self.servers.len() >= quota) => {
                return Err((403, "resource_limit_exceeded"));
            }
            _ if self.sold_out.contains(&location.as_str()) => return Err((412, "resource_unavailable")),
            Some(None) => return Err((404, "not_found")),
            _ => {}
        }
        let id = self.plant(&name, request["labels"].clone());
        let private: Value = items("networks")
            .map(|network| json!({"network": network, "ip": format!("10.0.{}.{}", id / 256, id % 256)}))
            .collect();
        json_patch::merge(
            self.servers.get_mut(&id).unwrap(),
            &json!({"status": "initializing", "private_net": private, "request": request}),
        );
        let (action, power_on) = (self.begin(id, "off"), self.begin(id, "running"));
        Ok(
            json!({"server": self.servers[&id], "action": action, "next_actions": [power_on], "root_password": "YItygq1v3GYjjMomLaKc"}),
        )
    }

    fn route(&mut self, request: &Request) -> Result<Value, Refusal> {
        if request.headers.get("authorization") != Some(&format!("Bearer {TOKEN}")) {
            return Err((401, "unauthorized"));
        }
        if let Some(left) = self.throttled.checked_sub(1) {
            self.throttled = left;
            return Err((429, "rate_limit_exceeded"));
        }
        let path: Vec<_> = request.path.strip_prefix("/v1/").unwrap_or_default().split('/').collect();
        let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let id = path.get(1).and_then(|id| id.parse().ok()).unwrap_or(0);
        match (request.method.as_str(), &path[..]) {
            ("GET", ["actions"]) => Ok(
                json!({"actions": request.query.iter().map(|(_, id)| self.action(id.parse().unwrap())).collect::<Value>()}),
            ),
            ("GET", [collection]) => self.page(collection, &request.query),
            ("POST", ["servers"]) => self.create(body),
            ("POST", ["placement_groups"])
                if self.placement_groups.values().any(|group| group["name"] == body["name"]) =>
            {
                Err((409, "uniqueness_error"))
            }
            ("POST", ["placement_groups"]) => {
                body["id"] = self.clock.into();
                Ok(json!({"placement_group": self.placement_groups.entry(self.clock).or_insert(body)}))
            }
            ("DELETE", ["placement_groups", _]) => {
                self.placement_groups.remove(&id).map(|_| Value::Null).ok_or((404, "not_found"))
            }
            (_, ["servers", ..]) if !self.servers.contains_key(&id) => Err((404, "not_found")),
            ("GET", ["servers", _]) => Ok(json!({"server": self.servers[&id]})),
            (_, ["servers", ..])
                if self.actions.values().any(|action| action.server == id && action.due > self.clock) =>
            {
                Err((423, "locked"))
            }
            ("DELETE", ["servers", _]) => Ok(json!({"action": self.begin(id, "gone")})),
            ("POST", ["servers", _, "actions", "poweron"]) => {
                Ok(json!({"action": self.begin(id, "running")}))
            }
            ("POST", ["servers", _, "actions", "poweroff" | "shutdown"]) => {
                Ok(json!({"action": self.begin(id, "off")}))
            }
            _ => Err((404, "not_found")),
        }
    }
}

impl Api for Project {
    fn answer(&mut self, request: &Request) -> Response {
        self.tick();
        let (status, body) = match self.route(request) {
            Ok(body) => (
                if body.is_null() {
                    204
                } else if request.method == "POST" {
                    201
                } else {
                    200
                },
                body,
            ),
            Err((status, code)) => {
                (status, json!({"error": {"code": code, "message": "refused", "details": null}}))
            }
        };
        let left = if status == 429 { 0 } else { 3600u64.saturating_sub(self.clock) };
        Response {
            status,
            reason: "-".into(),
            headers: vec![("RateLimit-Limit", "3600".into()), ("RateLimit-Remaining", left.to_string())],
            body,
        }
    }
}

pub fn settings(url: &str) -> HetznerSettings {
    HetznerSettings {
        url: url.parse().unwrap(),
        token: ApiToken::new(TOKEN),
        location: "fsn1".into(),
        network: Some("cluster".into()),
        firewalls: vec!["nodes".into()],
        ssh_keys: vec!["admin".into()],
        public_ipv4: false,
        cloud_controller: false,
        pause: std::time::Duration::from_millis(2),
    }
}

/// A zone named after its location, whose token is in the environment variable `HCLOUD_TOKEN`.
pub fn zone(location: &str, url: &str) -> String {
    format!(
        "\n[zones.{location}]\nprovider = 'hetzner'\nurl = '{url}'\nlocation = '{location}'\ntoken_env = 'HCLOUD_TOKEN'\nimage = 'debian-12'\npoll_interval = '200ms'\n"
    )
}
