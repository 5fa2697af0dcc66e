//! A real VM in the lab behind an instance. The QEMU guest agent takes the place of the daemon's SSH.

use std::{process::Command, thread::sleep, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use nodeherd::internals::{
    model::*,
    provider::{
        Launch, Provider,
        libvirt::{Attachment, Libvirt, LibvirtSettings},
    },
};
use serde_json::{Value, json};

const URI: &str = "qemu:///system";

pub struct Guest {
    name: VmName,
    host: Libvirt,
}

fn finish(call: impl Future<Output = Result<(), Failure>>) {
    assert!(std::fs::exists("/run/nodeherd-lab").unwrap(), "real guests run only in the lab");
    tokio::runtime::Runtime::new().unwrap().block_on(call).unwrap();
}

impl Guest {
    /// Only for a name that nodeherd made.
    pub fn of(name: &str) -> Option<Self> {
        let installation = InstallationId::from(name.rsplit('-').nth(1)?);
        VmName::from(name).group_in(&installation)?;
        let attachment = Attachment::Network("default".into());
        let settings =
            LibvirtSettings { uri: URI.into(), pool: "default".into(), attachment, console_log: true };
        Some(Self { name: name.into(), host: Libvirt::new(installation, settings) })
    }

    /// Returns once cloud-init has ended, whatever its result.
    pub fn launch(&self, cpus: u32, memory: u64, disk: u64, user_data: &str) {
        finish(self.host.launch(&Launch {
            placement: Default::default(),
            name: self.name.clone(),
            machine: MachineType { cpus, memory: Bytes(memory), disk: Bytes(disk), ..MachineType::default() },
            image: Some("node.qcow2".into()),
            image_file: None,
            host: None,
            closed_hosts: Default::default(),
            static_address: None,
            mounts: Vec::new(),
            user_data: user_data.into(),
            registration: Registration::default(),
        }));
        while self.run(&["test", "-e", "/var/lib/cloud/instance/boot-finished"]).is_none() {
            sleep(Duration::from_secs(2));
        }
    }

    pub fn start(&self) {
        finish(self.host.start(&self.name));
    }

    pub fn park(&self) {
        finish(self.host.park(&self.name));
    }

    pub fn stop(&self) {
        finish(self.host.power_off(&self.name));
    }

    pub fn delete(&self) {
        finish(self.host.delete(&self.name));
    }

    /// An empty file system takes the place of sshfs.
    pub fn mount(&self, path: &str) {
        self.run(&["mount", "--mkdir", "-t", "tmpfs", "tmpfs", path]).unwrap();
    }

    pub fn read_as_user(&self, path: &str) -> Option<Vec<u8>> {
        self.run(&["setpriv", "--reuid=65534", "cat", path])
    }

    /// The output, if the command succeeds.
    fn run(&self, command: &[&str]) -> Option<Vec<u8>> {
        let started =
            self.ask("guest-exec", json!({"path": command[0], "arg": command[1..], "capture-output": true}))?;
        loop {
            let status = self.ask("guest-exec-status", started.clone())?;
            if status["exited"] == true {
                let output = STANDARD.decode(status["out-data"].as_str().unwrap_or_default());
                return output.ok().filter(|_| status["exitcode"] == 0);
            }
            sleep(Duration::from_millis(200));
        }
    }

    fn ask(&self, execute: &str, arguments: Value) -> Option<Value> {
        let request = json!({"execute": execute, "arguments": arguments}).to_string();
        let mut virsh = Command::new("virsh");
        let output = virsh
            .args(["-c", URI, "qemu-agent-command", "--timeout", "60", self.name.as_str(), &request])
            .output();
        Some(serde_json::from_slice::<Value>(&output.unwrap().stdout).ok()?["return"].take())
    }
}
