//! The daemon's instances. They change with the clock, so a launch goes on after its client is killed.

use std::{
    collections::BTreeMap,
    fs,
    io::Write,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Result, guest::Guest};

pub struct Daemon {
    pub folder: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Instance {
    /// Until then it is being prepared, and invisible.
    pub prepared_at: Timestamp,
    /// Until then it is `Starting`.
    pub booted_at: Timestamp,
    pub settled_state: String,
    pub mounts: BTreeMap<String, String>,
    pub user_data: String,
}

impl Instance {
    pub fn state(&self) -> String {
        if Timestamp::now() < self.booted_at { "Starting".into() } else { self.settled_state.clone() }
    }
}

pub fn pause() {
    std::thread::sleep(Duration::from_millis(20));
}

impl Daemon {
    pub fn beside(program: &str) -> Self {
        let search = std::env::var_os("PATH").unwrap_or_default();
        let on_path = || std::env::split_paths(&search).find(|folder| folder.join(program).exists());
        let named = Path::new(program).parent().filter(|folder| *folder != Path::new(""));
        Self { folder: named.map(PathBuf::from).or_else(on_path).unwrap() }
    }

    pub fn is(&self, condition: &str) -> bool {
        fs::read_to_string(self.folder.join("conditions"))
            .unwrap_or_default()
            .lines()
            .any(|line| line == condition)
    }

    pub fn note(&self, call: &str) {
        let mut calls =
            fs::File::options().create(true).append(true).open(self.folder.join("calls")).unwrap();
        calls.write_all(format!("{call}\n").as_bytes()).unwrap();
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(format!("{name}.instance"))
    }

    pub fn read(&self, name: &str) -> Option<Instance> {
        Some(serde_json::from_slice(&fs::read(self.path(name)).ok()?).unwrap())
    }

    pub fn write(&self, name: &str, instance: &Instance) {
        let draft = self.folder.join(format!("draft-{}", std::process::id()));
        fs::write(&draft, serde_json::to_vec(instance).unwrap()).unwrap();
        fs::rename(draft, self.path(name)).unwrap();
    }

    pub fn find(&self, name: &str) -> Result<Instance> {
        let visible = self.read(name).filter(|instance| instance.prepared_at <= Timestamp::now());
        visible.ok_or((2, format!("The following errors occurred:\ninstance \"{name}\" does not exist")))
    }

    pub fn states(&self) -> Vec<(String, String)> {
        let files =
            fs::read_dir(&self.folder).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        let state = |file: String| {
            let name = file.strip_suffix(".instance")?;
            Some((name.to_owned(), self.find(name).ok()?.state()))
        };
        files.filter_map(state).collect()
    }

    pub fn guest(&self, name: &str) -> Option<Guest> {
        Guest::of(name).filter(|_| self.is("libvirt"))
    }

    pub fn start(&self, name: &str) -> Result {
        let missing = |_| (2, format!("instance(s) missing\nInstance '{name}' does not exist."));
        let instance = self.find(name).map_err(missing)?;
        match instance.state().as_str() {
            "Deleted" => return Err((2, format!("Instance '{name}' is deleted."))),
            "Unknown" => {
                return Err((2, format!("Instance '{name}' is already running, but in an unknown state.")));
            }
            _ if self.is("memory-full") => {
                return Err((2, "Not enough memory in the system to start the virtual machine".into()));
            }
            _ => print!("\x1b[2K\rStarting {name}  /\x08-\x08"),
        }
        self.guest(name).iter().for_each(Guest::start);
        self.write(name, &Instance { settled_state: "Running".into(), ..instance });
        Ok(())
    }

    pub fn stop(&self, name: &str, force: bool) -> Result {
        let instance = self.find(name)?;
        match instance.state().as_str() {
            "Deleted" => return Err((2, format!("instance \"{name}\" is deleted"))),
            "Starting" if !force => {
                return Err((2, format!("Cannot shut down instance {name} while starting.")));
            }
            "Suspended" if !force => return Err((2, format!("Cannot shut down suspended instance {name}."))),
            _ => self.guest(name).iter().for_each(Guest::stop),
        }
        self.write(
            name,
            &Instance { settled_state: "Stopped".into(), booted_at: Timestamp::MIN, ..instance },
        );
        Ok(())
    }

    pub fn suspend(&self, name: &str) -> Result {
        let instance = self.find(name)?;
        if self.is("no-suspend") {
            return Err((2, "suspend is currently not supported".into()));
        }
        if instance.state() == "Running" {
            self.guest(name).iter().for_each(Guest::park);
            self.write(name, &Instance { settled_state: "Suspended".into(), ..instance });
        }
        Ok(())
    }

    pub fn delete(&self, name: &str, purge: bool) -> Result {
        let instance = self.find(name)?;
        if instance.state() == "Starting" {
            self.note("CRASH: purged a starting instance");
        }
        self.guest(name).iter().for_each(Guest::delete);
        match purge {
            true => fs::remove_file(self.path(name)).unwrap(),
            false => self.write(name, &Instance { settled_state: "Deleted".into(), ..instance }),
        }
        Ok(())
    }

    pub fn mount(&self, source: &str, (name, target): (&str, &str)) -> Result {
        if !Path::new(source).is_dir() {
            return Err((1, format!("Source path \"{source}\" does not exist")));
        }
        if self.is("mounts-disabled") {
            return Err((2, "Mounts are disabled on this installation of Multipass.".into()));
        }
        let mut instance = self.find(name).map_err(|_| (2, format!("instance '{name}' does not exist")))?;
        if instance.mounts.insert(target.into(), source.into()).is_some() {
            return Err((2, format!("\"{target}\" is already mounted in '{name}'")));
        }
        self.guest(name).iter().for_each(|guest| guest.mount(target));
        self.write(name, &instance);
        Ok(())
    }

    /// To standard output. Instances without a VM all have the files under `files/`.
    pub fn transfer(&self, (name, path): (&str, &str)) -> Result {
        if self.find(name)?.state() != "Running" {
            return Err((2, format!("instance \"{name}\" is not running")));
        }
        let content = match self.guest(name) {
            Some(guest) => guest.read_as_user(path),
            None => fs::read(self.folder.join(format!("files{path}"))).ok(),
        };
        std::io::stdout()
            .write_all(&content.ok_or((2, format!("[sftp] cannot open remote file {path}")))?)
            .unwrap();
        Ok(())
    }
}
