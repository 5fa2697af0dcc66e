//! Runs the real binary and talks to it over HTTP.
#![allow(dead_code, reason = "each test program uses its own share")]

pub mod autoscaler;
pub mod conformance;
pub mod failover;
pub mod fake_api;
pub mod files;
mod forms;
pub mod hetzner;
pub mod lab;
pub mod lived_in;
pub mod multipass;
mod passes;
pub mod postgres;
pub mod proxmox;
pub mod releases;
pub mod resources;
pub mod scene;

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    process::{Child, Command, Output, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

#[allow(unused_imports, reason = "each test program uses its own share")]
use reqwest::{
    blocking::{Client, RequestBuilder},
    header::HeaderMap,
};
pub use serde_json::{Value, json};
use tempfile::TempDir;

pub const TOKEN: &str = "test-admin-token";

pub const MACHINE_TYPES: &str = "
[machine_types]
small = { cpus = 1, memory = '1Gi', disk = '4Gi', price_per_hour = 0.01, hetzner.server_type = 'cpx22' }
large = { cpus = 4, memory = '4Gi', disk = '8Gi' }
";

pub const SIMULATED: &str = "\n[cluster]\nsimulated = true\n";

/// A zone of simulated machines. `more` holds further keys, or replaces the short boot time.
pub fn sim_zone(name: &str, more: &str) -> String {
    let boot_time = if more.contains("boot_time") { "" } else { "boot_time = '50ms'" };
    format!("\n[zones.{name}]\nprovider = 'sim'\npoll_interval = '50ms'\n{boot_time}\n{more}\n")
}

/// Every removal would else give them ten seconds. A test that names the key, even in a comment, gets what it says.
fn without_load_balancers(tables: &str) -> String {
    let none = "[timeouts]\nload_balancers = '0s'\n";
    if tables.contains("load_balancers") {
        tables.into()
    } else if tables.contains("[timeouts]\n") {
        tables.replace("[timeouts]\n", none)
    } else {
        format!("{tables}\n{none}")
    }
}

/// With these, no bake or trial can last more than a second.
pub fn short_timeouts() -> String {
    let keys = ["launch", "boot", "join", "node_ready", "stalled", "shutdown", "orphan_grace"];
    format!("\n[timeouts]\n{}", keys.map(|key| format!("{key} = '100ms'\n")).concat())
}

pub struct Herd {
    pub dir: TempDir,
    pub url: String,
    pub environment: Vec<(String, String)>,
    child: Option<Child>,
    client: Client,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

pub fn client() -> reqwest::blocking::ClientBuilder {
    rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
    // A service that wakes from a freeze closes its idle connections, even under a request.
    Client::builder()
        .pool_idle_timeout(Duration::from_secs(2))
        .tls_certs_only([])
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
}

impl Herd {
    /// Zones `a` and `b` on a simulated cluster, with `more` tables.
    pub fn simulated(more: &str) -> Self {
        Self::start(&format!("{SIMULATED}{}{}{more}", sim_zone("a", ""), sim_zone("b", "")))
    }

    pub fn start(tables: &str) -> Self {
        let mut herd = Self::prepare(tables);
        herd.run();
        herd
    }

    pub fn prepare(tables: &str) -> Self {
        let mut herd = Self {
            dir: tempfile::tempdir().unwrap(),
            url: String::new(),
            environment: [
                ("NODEHERD_TOKEN", TOKEN),
                ("PVE", proxmox::TOKEN),
                ("HCLOUD_TOKEN", hetzner::TOKEN),
            ]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
            child: None,
            client: client().build().unwrap(),
        };
        herd.configure(tables);
        if postgres::is_chosen() {
            herd.use_database(&postgres::SHARED.new_database());
        }
        herd
    }

    pub fn use_database(&mut self, url: &str) {
        self.use_sqlite();
        self.environment.push((postgres::VARIABLE.into(), url.into()));
    }

    pub fn use_sqlite(&mut self) {
        self.environment.retain(|(name, _)| name != postgres::VARIABLE);
    }

    pub fn database(&self) -> Option<&str> {
        self.environment.iter().find(|(name, _)| name == postgres::VARIABLE).map(|(_, url)| url.as_str())
    }

    pub fn configure(&self, tables: &str) {
        // Tests with real VMs share their cluster.
        let own = format!("[cluster]\ninstallation = 'test-{}'\n", self.dir.path().metadata().unwrap().ino());
        let tables = if lab::has_vms() { &tables.replace("[cluster]\n", &own) } else { tables };
        let tables = without_load_balancers(tables);
        let config = format!("listen = '127.0.0.1:0'\ndata_dir = 'data'\n{tables}\n{MACHINE_TYPES}");
        fs::write(self.path("nodeherd.toml"), config).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_nodeherd"));
        command
            .args(args)
            .current_dir(&self.dir)
            .env_remove("NODEHERD_TOKEN")
            .env_remove(postgres::VARIABLE)
            .envs(self.environment.clone());
        command.env("NODEHERD_URL", &self.url).stdin(Stdio::null());
        command
    }

    /// Runs a command with this input. Gives its standard output, or all that it said if it fails.
    pub fn cli(&self, words: &str, input: &str) -> Result<String, String> {
        fs::write(self.path("input"), input).unwrap();
        let output = self
            .command(&words.split(' ').collect::<Vec<_>>())
            .stdin(File::open(self.path("input")).unwrap())
            .output()
            .unwrap();
        let (stdout, stderr) =
            (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap());
        if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
    }

    pub fn run(&mut self) {
        self.run_with(&["serve", "--config", "nodeherd.toml"]);
    }

    pub fn run_with(&mut self, args: &[&str]) {
        let log = File::options().create(true).append(true).open(self.path("log")).unwrap();
        self.run_logging_to(args, log.into());
    }

    /// As the only process on its database.
    pub fn run_logging_to(&mut self, args: &[&str], log: Stdio) {
        self.database().inspect(|url| postgres::forget_leader(url));
        self.spawn(args, log);
        until("it to lead", || self.database().is_none() || self.leads());
    }

    /// Beside others on its database.
    pub fn stand_by(&mut self) {
        self.spawn(
            &["serve"],
            File::options().create(true).append(true).open(self.path("log")).unwrap().into(),
        );
    }

    /// Only a leader has the icon.
    pub fn leads(&self) -> bool {
        let client =
            client().tls_danger_accept_invalid_certs(true).timeout(Duration::from_secs(1)).build().unwrap();
        client.get(format!("{}/static/icon.svg", self.url)).send().is_ok_and(|reply| reply.status() == 200)
    }

    fn spawn(&mut self, args: &[&str], log: Stdio) {
        let mut command = self.command(args);
        let child = self.child.insert(command.stdout(Stdio::piped()).stderr(log).spawn().unwrap());
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines().map_while(Result::ok);
        let url = lines.find_map(|line| line.strip_prefix("Listening on ").map(String::from));
        self.url = url.expect("nodeherd did not start");
    }

    /// Tries another start, which must fail, and gives its message.
    pub fn refused_start(&self) -> String {
        let mut command = self.command(&["serve", "--config", "nodeherd.toml"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let announced = BufReader::new(child.stdout.take().unwrap()).lines().next();
        // On PostgreSQL, it listens before it reads the records.
        let started = Instant::now();
        while self.database().is_some()
            && started.elapsed().as_secs() < 60
            && child.try_wait().unwrap().is_none()
        {
            sleep(Duration::from_millis(20));
        }
        if announced.is_some() {
            child.kill().unwrap();
        }
        let Output { status, stderr, .. } = child.wait_with_output().unwrap();
        assert_eq!(status.code(), Some(1), "it should have refused to start");
        String::from_utf8(stderr).unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// Such as `--fsize=1000`.
    pub fn limit(&self, limits: &[&str]) {
        let mut prlimit = Command::new("prlimit");
        assert!(prlimit.args(limits).args(["--pid", &self.pid().to_string()]).status().unwrap().success());
    }

    pub fn processor_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.pid())).unwrap();
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// Sends a request to the API, and leaves the reply unread.
    pub fn begin(&self, method: &str, path: &str, body: &str) -> TcpStream {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        let length = body.len();
        let head = format!(
            "{method} /api/v1{path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {TOKEN}\r\nContent-Length: {length}"
        );
        stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).unwrap();
        stream
    }

    pub fn signal(&self, name: &str) {
        assert!(Command::new("kill").args(["-s", name, &self.pid().to_string()]).status().unwrap().success());
    }

    /// A line of `/proc/PID/status`, such as `VmHWM`.
    pub fn memory_mib(&self, key: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        status
            .split_whitespace()
            .skip_while(|word| *word != format!("{key}:"))
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            / 1024
    }

    /// Runs statements on its database from outside. They stay in effect, as a lock does, until the result is dropped.
    pub fn sql(&self, statements: &'static str) -> impl Sized + use<> {
        use sqlx::Connection;
        if let Some(url) = self.database() {
            return (None, Some(postgres::as_on_sqlite(url, statements)));
        }
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.path("data/nodeherd.db"));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = sqlx::SqliteConnection::connect_with(&options).await.unwrap();
            sqlx::raw_sql(statements).execute(&mut connection).await.unwrap();
            (Some(connection), None)
        })
    }

    /// The text of one setting in its SQLite file, or nothing.
    pub fn stored_setting(&self, key: &str) -> String {
        use sqlx::Connection;
        let options = sqlx::sqlite::SqliteConnectOptions::new().filename(self.path("data/nodeherd.db"));
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut connection = sqlx::SqliteConnection::connect_with(&options).await.unwrap();
            let query = sqlx::query_scalar("SELECT doc FROM settings WHERE key = $1").bind(key);
            query.fetch_optional(&mut connection).await.unwrap().unwrap_or_default()
        })
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn stop(&mut self) {
        self.signal("TERM");
        assert!(self.child.take().unwrap().wait().unwrap().success(), "SIGTERM should end it cleanly");
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap_or_default()
    }

    /// Without a token, and from the top of the site.
    pub fn anonymous(&self, method: &str, path: &str) -> RequestBuilder {
        self.client.request(method.parse().unwrap(), format!("{}{path}", self.url))
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.request_as(TOKEN, method, path)
    }

    pub fn request_as(&self, token: &str, method: &str, path: &str) -> RequestBuilder {
        self.anonymous(method, &format!("/api/v1{path}")).bearer_auth(token)
    }

    pub fn send(&self, method: &str, path: &str, body: Value) -> Reply {
        self.request(method, path).json(&body).reply()
    }

    pub fn get(&self, path: &str) -> Value {
        self.request("GET", path).reply().ok()
    }

    pub fn list(&self, path: &str) -> Vec<Value> {
        self.get(path)["items"].as_array().unwrap().clone()
    }

    pub fn page(&self, path: &str) -> String {
        let reply = self.anonymous("GET", path).bearer_auth(TOKEN).reply();
        assert_eq!(reply.status, 200, "{}", reply.text);
        reply.text
    }

    pub fn token(&self, role: &str) -> String {
        text(&self.send("POST", "/tokens", json!({"name": role, "role": role})).ok()["token"])
    }

    pub fn create(&self, name: &str, more: Value) -> Value {
        self.send("POST", "/node-groups", group(name, more)).ok()
    }

    pub fn patch(&self, group: &str, patch: Value) -> Value {
        self.send("PATCH", &format!("/node-groups/{group}"), patch).ok()
    }

    pub fn post(&self, path: &str) -> Value {
        self.request("POST", path).reply().ok()
    }

    pub fn resize(&self, group: &str, size: u32) {
        self.send("PUT", &format!("/node-groups/{group}/size"), json!({"size": size})).ok();
    }

    pub fn target(&self, group: &str) -> u64 {
        self.get(&format!("/node-groups/{group}"))["status"]["targetSize"].as_u64().unwrap()
    }

    pub fn vms(&self, group: &str) -> Vec<Value> {
        self.list(&format!("/vms?group={group}&limit=1000"))
    }

    pub fn vm(&self, name: &str) -> Value {
        self.get(&format!("/vms/{name}"))
    }

    /// Waits until the group has exactly `count` VMs, all Ready.
    pub fn settled(&self, group: &str, count: usize) -> Vec<Value> {
        eventually(&format!("{count} Ready VMs in {group}"), || {
            Some(self.vms(group))
                .filter(|vms| vms.len() == count && vms.iter().all(|vm| vm["phase"] == "Ready"))
        })
    }

    /// Waits until the group has exactly so many Ready and so many parked VMs, and gives the parked ones.
    pub fn pooled(&self, group: &str, ready: usize, warm: usize) -> Vec<Value> {
        eventually(&format!("{ready} Ready and {warm} Warm VMs in {group}"), || {
            let (parked, rest): (Vec<_>, Vec<_>) =
                self.vms(group).into_iter().partition(|vm| vm["phase"] == "Warm");
            ((rest.len(), parked.len()) == (ready, warm) && rest.iter().all(|vm| vm["phase"] == "Ready"))
                .then_some(parked)
        })
    }

    pub fn vm_in_phase(&self, name: &str, phase: &str) -> Value {
        eventually(&format!("{name} to be {phase}"), || Some(self.vm(name)).filter(|vm| vm["phase"] == phase))
    }

    /// Waits for a VM of the group to be given up.
    pub fn failed_vm(&self, group: &str) -> Value {
        eventually("a VM to fail", || {
            let events = self.list(&format!("/events?group={group}&limit=1000"));
            let warned = events.iter().rev().filter(|event| event["type"] == "Warning");
            warned
                .filter_map(|event| Some(self.vm(event["vm"].as_str()?)))
                .find(|vm| !vm["failure"].is_null())
        })
    }

    pub fn has_event(&self, reason: &str) -> bool {
        self.list("/events?limit=1000").iter().any(|event| event["reason"] == reason)
    }

    /// The names of the simulated machines in all zones.
    pub fn machines(&self) -> Vec<String> {
        let zones = fs::read_dir(self.path("data/sim")).unwrap();
        let files = zones.flat_map(|zone| fs::read_dir(zone.unwrap().path()).unwrap());
        let name = |file: fs::DirEntry| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned());
        let mut names: Vec<_> = files.filter_map(|file| name(file.unwrap())).collect();
        names.sort();
        names
    }

    /// Changes a simulated machine behind nodeherd's back.
    pub fn edit_machine(&self, vm: &Value, patch: Value) {
        let file = self.machine_file(vm);
        let mut machine: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        json_patch::merge(&mut machine, &patch);
        fs::write(self.path("machine"), machine.to_string()).unwrap();
        fs::rename(self.path("machine"), file).unwrap();
    }

    /// Waits until the VM's wait has these words, and gives the wait.
    pub fn waiting(&self, vm: &str, words: &str) -> Value {
        eventually(&format!("{vm} to wait for {words}"), || {
            let mut vm = self.vm(vm);
            assert_ne!(vm["phase"], "Deleted", "it did not wait for {words}");
            Some(vm["wait"].take())
                .filter(|wait| wait["message"].as_str().is_some_and(|it| it.contains(words)))
        })
    }

    pub fn events(&self, reason: &str) -> Vec<Value> {
        let (mut all, mut after) = (Vec::new(), Some(String::new()));
        while let Some(cursor) = after {
            let page = self.get(&format!("/events?limit=1000&after={cursor}"));
            all.extend(
                page["items"].as_array().unwrap().iter().filter(|event| event["reason"] == reason).cloned(),
            );
            after = page["next"].as_str().map(String::from);
        }
        all
    }

    pub fn machine_file(&self, vm: &Value) -> PathBuf {
        self.path(&format!("data/sim/{}/{}.json", text(&vm["zone"]), name(vm)))
    }
}

impl Drop for Herd {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!("nodeherd's log ends:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
            lab::clear_after_failure();
        }
    }
}

/// Makes closing the connection a reset.
pub fn reset_on_close(stream: &impl std::os::fd::AsFd) {
    use nix::sys::socket::{setsockopt, sockopt::Linger};
    setsockopt(stream, Linger, &nix::libc::linger { l_onoff: 1, l_linger: 0 }).unwrap();
}

pub trait Ask {
    fn reply(self) -> Reply;
}

impl Ask for RequestBuilder {
    fn reply(self) -> Reply {
        let response = self.send().unwrap();
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().unwrap();
        Reply { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text }
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        self.json
    }

    /// Checks that this is that problem, and gives its detail.
    #[track_caller]
    pub fn problem(&self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.json["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");
        text(&self.json["detail"])
    }

    /// Each fault as `field type`.
    #[track_caller]
    pub fn faults(&self) -> Vec<String> {
        self.problem(422, "Invalid");
        let errors = self.json["errors"].as_array().unwrap();
        errors.iter().map(|fault| format!("{} {}", text(&fault["field"]), text(&fault["type"]))).collect()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }
}

/// A definition in zone `a`, with `more` merged into it.
pub fn group(name: &str, more: Value) -> Value {
    let mut definition = json!({"name": name, "machineType": "small", "zones": ["a"], "maxSize": 10});
    json_patch::merge(&mut definition, &more);
    definition
}

#[track_caller]
pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).into()
}

pub fn name(vm: &Value) -> String {
    text(&vm["name"])
}

pub fn names(vms: &[Value]) -> Vec<String> {
    vms.iter().map(name).collect()
}

pub fn time(value: &Value) -> jiff::Timestamp {
    text(value).parse().unwrap()
}

#[track_caller]
pub fn condition(conditions: &Value, kind: &str) -> Value {
    conditions
        .as_array()
        .unwrap()
        .iter()
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

/// The deadline only keeps a broken test from hanging; an emulated VM needs minutes.
#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    // A look often runs kubectl, which takes processor time from the VMs.
    let (patience, longest_pause) = if lab::has_vms() { (1500, 2000) } else { (180, 500) };
    let started = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(started.elapsed().as_secs() < patience, "gave up waiting for {what}");
        sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(longest_pause)),
        );
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}
