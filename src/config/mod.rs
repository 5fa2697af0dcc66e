//! Reads and checks the configuration file. `docs/configuration.md` describes every key.

pub(crate) mod bootstrap;
pub(crate) mod cluster;
pub(crate) mod file;
pub(crate) mod images;
pub(crate) mod notify;
pub(crate) mod oidc;
mod report;
mod source;
#[cfg(test)]
mod tests;
pub(crate) mod zone;

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

pub use cluster::ClusterSource;
use file::{File, GuestTable, KubeTable};
pub use file::{Grpc, Tls};
pub(crate) use source::{Reread, Source};
use url::Url;

pub use crate::provider::registry::Backend;
use crate::{
    bootstrap::ZoneSettings,
    model::{
        Arch, Bytes, Catalog, DecodeError, Definition, Fault, FaultType::*, Faults, Firmware, MachineType,
        MachineTypeName, ProviderKind, SigningKey, ZoneName, check_duration, check_label_value, decode,
        is_extended_resource,
    },
    store::Postgres,
    system::paths,
};

pub(crate) const DEFAULT_CONFIG: &str = "nodeherd.toml";
pub const DEFAULT_LISTEN: &str = "127.0.0.1:8080";

#[derive(Clone)]
pub struct Config {
    pub listen: String,
    pub data_dir: PathBuf,
    pub history: Duration,
    pub tls: Option<Tls>,
    pub guest_listen: Option<String>,
    pub guest_tls: Option<Tls>,
    pub grpc: Option<Grpc>,
    pub signing_keys: Vec<SigningKey>,
    pub cluster: ClusterSource,
    /// For the kubelets of simulated machines, which need rights that nodeherd does not.
    pub sim_kubeconfig: Option<PathBuf>,
    pub bootstrap: crate::bootstrap::Settings,
    pub catalog: Catalog,
    pub backends: BTreeMap<ZoneName, Backend>,
    pub notify: crate::notify::Settings,
    pub kube: KubeTable,
    /// The database that the file names. `NODEHERD_DATABASE_URL` is read when the service starts.
    pub database: Option<Postgres>,
    pub oidc: Option<crate::oidc::Settings>,
}

/// Collects every fault of a file, and finds the files that it names.
struct Reader {
    folder: PathBuf,
    faults: Faults,
}

impl Config {
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        Ok(Source::load(path)?.1)
    }

    /// The PostgreSQL database of the file or of the environment, if there is one.
    pub(crate) fn chosen_database(&self) -> anyhow::Result<Option<Postgres>> {
        const VARIABLE: &str = "NODEHERD_DATABASE_URL";
        let Some(url) = std::env::var_os(VARIABLE) else { return Ok(self.database.clone()) };
        anyhow::ensure!(self.database.is_none(), "{VARIABLE} and database.url_file are both set; remove one");
        // An empty one is refused too. As "no database", it would start a new installation.
        Postgres::parse(&url.to_string_lossy()).map(Some).map_err(|rule| anyhow::anyhow!("{VARIABLE} {rule}"))
    }

    /// Relative paths start at `folder`. The error has one line for each fault.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        Self::read(&report::parse(text)?, text, folder)
    }

    /// `text` only gives the faults their lines.
    fn read(document: &serde_json::Value, text: &str, folder: &Path) -> Result<Self, String> {
        let mut reader = Reader { folder: folder.into(), faults: Faults::default() };
        let config = decode(document).and_then(|file| reader.config(file));
        let config = config.map_err(|error| report::describe(error, text))?;
        reader.check_provision(&config.catalog);
        if !reader.faults.0.is_empty() {
            return Err(report::locate(&reader.faults, text));
        }
        Ok(config)
    }
}

impl Reader {
    fn config(&mut self, file: File) -> Result<Config, DecodeError> {
        let data_dir = self.path(file.data_dir);
        let history = file.history;
        self.check_duration("history", history, Duration::from_secs(1));
        for (name, limit) in file.timeouts.by_name() {
            // A cluster may have no load balancer to wait for.
            let least = if name == "load_balancers" { Duration::ZERO } else { Duration::from_millis(1) };
            self.check_duration(&format!("timeouts.{name}"), limit, least);
        }
        if file.timeouts.backoff > file.timeouts.max_backoff {
            self.faults.add("timeouts.backoff", Invalid, "must be at most `timeouts.max_backoff`");
        }
        if file.policy.max_unhealthy_percent > 100 {
            self.faults.add("policy.max_unhealthy_percent", Invalid, "must be at most 100");
        }
        self.check_machine_types(&file.machine_types);

        let webhook_cooldown = file.webhooks.cooldown;
        self.check_duration("webhooks.cooldown", webhook_cooldown, Duration::ZERO);

        let worker_config = self.worker_config(&file.cluster);
        let cluster = self.cluster(&file.cluster, worker_config.as_ref());
        let installation_name = self.installation_name(&file.cluster);
        self.check_kube(&file.kube, &cluster);
        let join_method = file.cluster.join;
        let mut bootstrap =
            self.bootstrap(file.bootstrap, join_method, file.cluster.join_script, worker_config);
        bootstrap.guest_url = file.guest.as_ref().and_then(|guest| self.guest_url(guest));
        let mut zones = BTreeMap::new();
        let mut backends = BTreeMap::new();
        if file.zones.is_empty() {
            self.faults.add("zones", Required, "add at least one, such as [zones.rack1]");
        }
        for (name, table) in file.zones {
            let read = self.zone(&name, table, &data_dir, &cluster, &file.timeouts);
            let mut read = read.map_err(|error| error.under(format_args!(".zones.{name}")))?;
            let own_key = format!("zones.{name}.cloud_init_file");
            for (key, config) in
                [("bootstrap.cloud_init_file", &bootstrap.cloud_init), (&own_key, &read.cloud_init)]
            {
                self.faults.check(key, config.check_provider(&name, read.zone.provider));
            }
            let first_boot = ZoneSettings { cloud_init: read.cloud_init, ..read.backend.first_boot() };
            read.zone.bootstrap_fingerprint = bootstrap.fingerprint(&first_boot);
            bootstrap.zones.insert(name.clone(), first_boot);
            backends.insert(name.clone(), read.backend);
            zones.insert(name, read.zone);
        }
        self.check_talos(&bootstrap, &zones);
        let images = self.images(file.images, &data_dir);
        Ok(Config {
            database: file.database.and_then(|table| {
                let database = self.read_file(table.url_file, Postgres::parse);
                self.faults.check("database.url_file", database)
            }),
            oidc: file.oidc.and_then(|table| self.oidc(table, file.public_url.as_ref())),
            notify: self.notify(file.notify, file.public_url),
            kube: file.kube,
            listen: file.listen,
            data_dir,
            history,
            tls: file.tls.map(|tls| self.tls(tls)),
            guest_tls: file.guest.as_ref().and_then(|guest| guest.tls.clone()).map(|tls| self.tls(tls)),
            guest_listen: file.guest.map(|guest| guest.listen),
            grpc: file
                .grpc
                .map(|grpc| Grpc { certs_dir: grpc.certs_dir.map(|folder| self.path(folder)), ..grpc }),
            signing_keys: file
                .webhooks
                .secret_files
                .into_iter()
                .filter_map(|path| self.signing_key(path))
                .collect(),
            sim_kubeconfig: file.cluster.sim_kubeconfig.map(|path| self.path(path)),
            cluster,
            bootstrap,
            catalog: Catalog {
                machine_types: file.machine_types,
                zones,
                policy: file.policy,
                timeouts: file.timeouts,
                webhook_cooldown,
                autoscale: file.autoscale,
                images,
                join_method,
                installation_name: Some(installation_name),
            },
            backends,
        })
    }

    /// Each group that could be made must be one that a caller could make.
    fn check_provision(&mut self, catalog: &Catalog) {
        let Some(provision) = &catalog.autoscale.provision else { return };
        if provision.machine_types.is_empty() {
            self.faults.add("autoscale.provision.machine_types", Required, "needs at least one entry");
        }
        let refusals = provision
            .machine_types
            .iter()
            .filter_map(|name| Definition::read(provision.definition(name), catalog, None).err());
        for Fault { field, kind, detail } in refusals.take(1).flat_map(|faults| faults.0) {
            let (key, detail) = match field.split(['[', '.']).next().unwrap_or_default() {
                "zones" | "image" => (".zones", detail),
                "machineType" => (".machine_types", detail),
                "maxSize" => (".max_size", detail),
                _ => ("", format!("cannot make a group, whose `{field}` {detail}")),
            };
            self.faults.add(&format!("autoscale.provision{key}"), kind, detail);
        }
    }

    fn tls(&self, tls: Tls) -> Tls {
        Tls { cert_file: self.path(tls.cert_file), key_file: self.path(tls.key_file) }
    }

    fn signing_key(&mut self, path: PathBuf) -> Option<SigningKey> {
        let path = self.path(path);
        let key = fs::read_to_string(&path)
            .map_err(|error| format!("cannot be read: {error}"))
            .and_then(|text| SigningKey::parse(&text));
        self.faults.check("webhooks.secret_files", key.map_err(|why| format!("{} {why}", path.display())))
    }

    fn guest_url(&mut self, guest: &GuestTable) -> Option<Url> {
        let scheme = if guest.tls.is_some() { "https" } else { "http" };
        let url = guest.url.clone().or_else(|| Url::parse(&format!("{scheme}://{}", guest.listen)).ok());
        let is_reachable = |url: &Url| {
            ["https", scheme].contains(&url.scheme())
                && !matches!(url.host_str(), None | Some("0.0.0.0" | "[::]"))
        };
        let rule = format!(
            "must be the address at which VMs reach nodeherd, such as \"{scheme}://192.168.122.1:8081\""
        );
        self.faults.check("guest.url", url.filter(is_reachable).ok_or(rule))
    }

    fn check_machine_types(&mut self, machine_types: &BTreeMap<MachineTypeName, MachineType>) {
        if machine_types.is_empty() {
            self.faults.add("machine_types", Required, "add at least one, such as [machine_types.small]");
        }
        for (name, machine) in machine_types {
            let key = format!("machine_types.{name}");
            self.check_label(&key, name.as_str());
            for (field, is_fine, rule) in [
                ("cpus", (1..=4096).contains(&machine.cpus), "must be from 1 to 4096"),
                ("memory", machine.memory >= Bytes::from_mib(128), "must be at least 128Mi"),
                ("disk", machine.disk >= Bytes::from_mib(512), "must be at least 512Mi"),
                (
                    "data_disks",
                    machine.data_disks.len() <= 16 && machine.data_disks.iter().all(|disk| disk.mib() >= 1),
                    "must be at most 16 sizes, each of at least 1Mi",
                ),
                (
                    "firmware",
                    (machine.firmware, machine.arch) != (Some(Firmware::Bios), Some(Arch::Arm64)),
                    "arm64 has only `uefi`",
                ),
                (
                    "price_per_hour",
                    machine.price_per_hour.is_none_or(|p| p.is_finite() && p >= 0.0),
                    "must be 0 or more",
                ),
                (
                    "resources",
                    machine.resources.keys().all(|name| is_extended_resource(name)),
                    "names must read like \"nvidia.com/gpu\" or \"hugepages-2Mi\"",
                ),
            ] {
                if !is_fine {
                    self.faults.add(&format!("{key}.{field}"), Invalid, rule);
                }
            }
            for provider in ProviderKind::ALL {
                self.faults.check(&format!("{key}.{provider}"), provider.check_machine_settings(machine));
            }
        }
    }

    fn check_label(&mut self, key: &str, name: &str) {
        let checked = if name.is_empty() { Err("must not be empty".into()) } else { check_label_value(name) };
        self.faults
            .check(key, checked.map_err(|rule| format!("the name becomes a node label, so it {rule}")));
    }

    fn check_duration(&mut self, key: &str, duration: Duration, shortest: Duration) {
        self.faults.check(key, check_duration(duration, shortest));
    }

    fn path(&self, path: PathBuf) -> PathBuf {
        paths::resolve(&self.folder, path)
    }
}
