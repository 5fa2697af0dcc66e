use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;

use crate::{
    Arguments, Result,
    daemon::{Daemon, Instance, pause},
    yaml,
};

const IMAGES: [&str; 3] = ["24.04", "noble", "lts"];
const IMAGE_BYTES: u64 = 3_758_096_384;

fn size(args: &Arguments, flag: &str) -> Result<u64> {
    let text = &args.flags[flag];
    let parts = Regex::new(r"(?i)^(\d+)(?:B|([KMG])(?:i?B)?)?$").unwrap().captures(text);
    let parts = parts.ok_or((1, format!("{text} is not a valid memory size")))?;
    let power = parts.get(2).map_or(0, |unit| "KMG".find(&unit.as_str().to_uppercase()).unwrap() + 1);
    Ok(parts[1].parse::<u64>().unwrap() << (10 * power))
}

pub fn run(daemon: &Daemon, args: &Arguments) -> Result {
    let (name, memory, disk) = (&args.flags["--name"], size(args, "--memory")?, size(args, "--disk")?);
    let refused = |why: String| (1, format!("Could not load cloud-init configuration: {why}"));
    if args.flags["--cloud-init"] != "-" || daemon.is("cloud-init-refused") {
        return Err(refused("bad file".into()));
    }
    let user_data = yaml::rewrite(&std::io::read_to_string(std::io::stdin()).unwrap()).map_err(refused)?;
    if let Some(why) = refusal(daemon, args, disk) {
        return Err((2, why));
    }
    if daemon.states().iter().any(|(_, state)| state == "Starting") {
        daemon.note("CRASH: two instances booted at once");
    }

    let step = Duration::from_millis(if daemon.is("slow") { 1500 } else { 30 });
    let prepared_at = Timestamp::now() + step;
    let settled_state = if daemon.is("ssh-timeout") { "Unknown" } else { "Running" }.into();
    let instance = Instance {
        prepared_at,
        booted_at: prepared_at + step,
        settled_state,
        user_data,
        ..Instance::default()
    };
    daemon.write(name, &instance);
    print!("\x1b[2K\rCreating {name}  /\x08-\x08");
    while Timestamp::now() < instance.booted_at {
        pause();
    }
    if let Some(guest) = daemon.guest(name) {
        guest.launch(args.flags["--cpus"].parse().unwrap(), memory, disk, &instance.user_data);
    }
    if daemon.is("ssh-timeout") {
        return Err((2, format!("The following errors occurred:\n{name}: timed out waiting for response")));
    }
    if daemon.is("client-timeout") {
        return Err((5, "Timed out waiting for instance launch.".into()));
    }
    println!("\x1b[2K\rLaunched: {name}");
    Ok(())
}

/// The failures that leave no instance.
fn refusal(daemon: &Daemon, args: &Arguments, disk: u64) -> Option<String> {
    let (name, image) = (&args.flags["--name"], args.words.first().map_or("lts", String::as_str));
    let has_network = args.flags.get("--network").is_none_or(|network| network.starts_with("name=eth0"));
    Some(match daemon.read(name) {
        Some(taken) if taken.prepared_at > Timestamp::now() => {
            format!("instance \"{name}\" is being prepared")
        }
        Some(_) => format!("instance \"{name}\" already exists"),
        None if !Regex::new("^[A-Za-z]([A-Za-z0-9-]*[A-Za-z0-9])?$").unwrap().is_match(name) => {
            format!("Invalid arguments supplied\nInvalid instance name supplied: {name}")
        }
        None if !has_network => "Invalid arguments supplied\nInvalid network options supplied".into(),
        None if !IMAGES.contains(&image) => {
            format!("Unable to find an image matching \"{image}\" in remote \"\".")
        }
        None if disk < IMAGE_BYTES => {
            format!("Requested disk ({disk} bytes) below minimum for this image ({IMAGE_BYTES} bytes)")
        }
        None if daemon.is("disk-full") => {
            format!("Available disk (1 bytes) below minimum for this image ({IMAGE_BYTES} bytes)")
        }
        None if daemon.is("no-kvm") => "KVM support is not enabled on this machine.".into(),
        None => return None,
    })
}

pub fn find(image: &str, args: &Arguments) -> Result {
    let images = if IMAGES.contains(&image) {
        serde_json::json!({image: {"aliases": [], "os": "Ubuntu"}})
    } else {
        serde_json::json!({})
    };
    args.print(&serde_json::json!({"blueprints (deprecated)": {}, "errors": [], "images": images}));
    Ok(())
}
