//! Behaves as the Multipass 1.16 client and its daemon do, going by their source, for the commands that nodeherd uses.
//!
//! Link it into a folder as `multipass`; it keeps its state there. Each line of the file `conditions` in
//! that folder switches on one circumstance, such as `daemon-down` or `hang list`. With `libvirt`, instances
//! that nodeherd launches are real VMs in the lab.

mod daemon;
mod guest;
mod launch;
mod yaml;

use std::{collections::BTreeMap, process::ExitCode};

use daemon::Daemon;
use serde_json::{Value, json};

/// The exit code, and what goes to stderr.
type Result<T = ()> = std::result::Result<T, (u8, String)>;

const VALUE_FLAGS: [&str; 8] =
    ["--name", "--cpus", "--memory", "--disk", "--cloud-init", "--timeout", "--network", "--format"];
const SWITCHES: [&str; 4] = ["--no-ipv4", "--no-runtime-information", "--force", "--purge"];

#[derive(Default)]
struct Arguments {
    words: Vec<String>,
    flags: BTreeMap<String, String>,
}

fn main() -> ExitCode {
    let mut args = std::env::args();
    let daemon = Daemon::beside(&args.next().unwrap());
    let args: Vec<String> = args.collect();
    daemon.note(&args.join(" "));
    match run(&daemon, &args[0], &args[1..]) {
        Ok(()) => ExitCode::SUCCESS,
        Err((2, message)) => {
            eprintln!("{} failed: {message}", args[0]);
            ExitCode::from(2)
        }
        Err((code, message)) => {
            eprintln!("{message}");
            ExitCode::from(code)
        }
    }
}

fn run(daemon: &Daemon, command: &str, args: &[String]) -> Result {
    let args = parse(args)?;
    if daemon.is("daemon-down") {
        return Err((2, "cannot connect to the multipass socket".into()));
    }
    if daemon.is("not-authenticated") {
        return Err((2, "The client is not authenticated with the Multipass service.".into()));
    }
    while daemon.is(&format!("hang {command}")) {
        daemon::pause();
    }
    // Without a name, the real client acts on the user's own instance.
    let name = args.words.first().map_or("primary", String::as_str);
    match command {
        "launch" => launch::run(daemon, &args),
        "find" => launch::find(name, &args),
        "list" => list(daemon, &args),
        "info" => info(daemon, name, &args),
        "start" => daemon.start(name),
        "stop" => daemon.stop(name, args.has("--force")),
        "suspend" => daemon.suspend(name),
        "delete" => daemon.delete(name, args.has("--purge")),
        "mount" => daemon.mount(name, args.words[1].split_once(':').unwrap()),
        "transfer" => daemon.transfer(name.split_once(':').unwrap()),
        _ => Err((1, "Error: Unknown command or alias".into())),
    }
}

fn parse(args: &[String]) -> Result<Arguments> {
    let (mut parsed, mut args) = (Arguments::default(), args.iter().cloned());
    while let Some(arg) = args.next() {
        match arg.as_str() {
            flag if VALUE_FLAGS.contains(&flag) => _ = parsed.flags.insert(arg, args.next().unwrap()),
            flag if SWITCHES.contains(&flag) => _ = parsed.flags.insert(arg, String::new()),
            flag if flag.starts_with("--") => return Err((1, format!("Unknown option '{flag}'."))),
            _ => parsed.words.push(arg),
        }
    }
    Ok(parsed)
}

impl Arguments {
    fn has(&self, flag: &str) -> bool {
        self.flags.contains_key(flag)
    }

    fn print(&self, json: &Value) {
        assert_eq!(self.flags["--format"], "json", "only JSON is imitated");
        println!("{json:#}");
    }
}

fn addresses(daemon: &Daemon, state: &str) -> Value {
    match state {
        "Running" if daemon.is("no-address") => json!(["N/A", "10.244.1.0"]),
        "Running" => json!(["10.84.7.21", "10.244.1.0"]),
        _ => json!([]),
    }
}

fn list(daemon: &Daemon, args: &Arguments) -> Result {
    while daemon.is("guest-hangs") && !args.has("--no-ipv4") {
        daemon::pause();
    }
    eprintln!("Warning! This driver is deprecated and will be removed in a future release.");
    let entry = |(name, state): (String, String)| {
        let ipv4 = if args.has("--no-ipv4") { json!([]) } else { addresses(daemon, &state) };
        json!({"ipv4": ipv4, "name": name, "release": "Ubuntu 24.04 LTS", "state": state})
    };
    args.print(&json!({"list": daemon.states().into_iter().map(entry).collect::<Value>()}));
    Ok(())
}

fn info(daemon: &Daemon, name: &str, args: &Arguments) -> Result {
    let instance = daemon.find(name)?;
    let asks_guest = !args.has("--no-runtime-information");
    if asks_guest && daemon.is("ssh-fails") {
        return Err((2, "ssh connection failed: 'Connection refused'".into()));
    }
    let mounts: BTreeMap<_, _> =
        instance.mounts.iter().map(|(guest, host)| (guest, json!({"source_path": host}))).collect();
    let ipv4 = if asks_guest { addresses(daemon, &instance.state()) } else { json!([]) };
    let details = json!({"cpu_count": "", "disks": {"sda1": {}}, "memory": {}, "ipv4": ipv4, "mounts": mounts, "state": instance.state()});
    args.print(&json!({"errors": [], "info": if daemon.is("info-empty") { json!({}) } else { json!({name: details}) }}));
    Ok(())
}
