//! Sets up and steers the stand-in in `tests/multipass`.

use std::{fs, path::PathBuf};

use tempfile::TempDir;

use super::{Value, json};

pub struct StandIn {
    pub dir: TempDir,
}

impl StandIn {
    pub fn new(conditions: &[&str]) -> Self {
        let built = PathBuf::from(env!("CARGO_BIN_EXE_nodeherd")).with_file_name("examples/multipass");
        assert!(built.exists(), "run `cargo build --example multipass` first");
        let stand_in = Self { dir: tempfile::tempdir().unwrap() };
        std::os::unix::fs::symlink(built, stand_in.program()).unwrap();
        stand_in.set(conditions);
        stand_in
    }

    pub fn program(&self) -> PathBuf {
        self.dir.path().join("multipass")
    }

    pub fn set(&self, conditions: &[&str]) {
        fs::write(self.dir.path().join("conditions"), conditions.join("\n")).unwrap();
    }

    pub fn zone(&self, name: &str, more: &str) -> String {
        let (program, root) = (self.program(), self.dir.path());
        format!(
            "\n[zones.{name}]\nprovider = 'multipass'\nprogram = {program:?}\nmount_roots = [{root:?}]\n{more}\n"
        )
    }

    pub fn calls(&self) -> String {
        fs::read_to_string(self.dir.path().join("calls")).unwrap_or_default()
    }

    /// Also one that is being prepared.
    pub fn instance(&self, name: &str) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.dir.path().join(format!("{name}.instance"))).ok()?).ok()
    }

    pub fn plant(&self, name: &str, state: &str) {
        fs::write(
            self.dir.path().join(format!("{name}.instance")),
            json!({"settled_state": state}).to_string(),
        )
        .unwrap();
    }
}
