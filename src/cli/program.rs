//! The command line as a whole: which commands there are, and how a failure is reported.

use std::{path::PathBuf, process::ExitCode};

use clap::{CommandFactory, Parser, Subcommand};

use super::{
    apply, backup, bake, certs,
    client::{Client, Connection},
    delete, demo, describe, diff, doctor, explain, get, init, logs, migrate, output, rescue, restore, scale,
    subject::Subject,
    token, trial, upkeep,
};
use crate::{
    app,
    config::{Config, DEFAULT_CONFIG, DEFAULT_LISTEN},
    system::file_size::FileSizeLimit,
    telemetry::log::start_log,
};

/// Cloud-style Kubernetes node groups on your own hardware.
#[derive(Parser)]
#[command(version)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How the log on standard error is written.
    #[arg(long, global = true, env = "NODEHERD_LOG_FORMAT", default_value = "text", value_parser = ["text", "json"], help_heading = "Logging")]
    log_format: String,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service.
    Serve {
        /// The configuration file.
        #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
    },
    /// Run the service on simulated zones and a simulated cluster, with sample groups. It needs no configuration.
    Demo {
        /// The address of the API and the dashboard.
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
        listen: String,
    },
    /// Write a starting configuration from what is on this host.
    Init(init::Arguments),
    /// Check a configuration against the real zones and cluster.
    Doctor {
        /// The configuration file.
        #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        /// Instead, take one VM through its life in this zone: launch, join, stop, start and delete.
        #[arg(long, value_name = "ZONE")]
        launch: Option<String>,
        /// The image for that VM, if not the zone's default.
        #[arg(long, requires = "launch")]
        image: Option<String>,
    },
    /// Make a copy of an image that has the Kubernetes packages, so that joins skip the install.
    Bake(bake::Arguments),
    /// Put a backup in the database's place, while the service is stopped.
    Restore {
        /// A file from `nodeherd backup`.
        file: PathBuf,
        /// The configuration file.
        #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
    },
    /// Copy the installation from SQLite to PostgreSQL or back, while the service is stopped.
    Migrate {
        /// Where it is to be. Either way, `[database]` or NODEHERD_DATABASE_URL names the PostgreSQL database.
        #[arg(long)]
        to: migrate::Place,
        /// The configuration file.
        #[arg(long, value_name = "FILE", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
    },
    /// Make the certificates for Cluster Autoscaler's mutual TLS. It needs no configuration.
    Certs {
        /// Where to write them.
        #[arg(long, value_name = "FOLDER", default_value = "certs")]
        dir: PathBuf,
        /// A name or address at which the autoscaler reaches nodeherd. Can be repeated.
        #[arg(long = "host", value_name = "HOST", required = true)]
        hosts: Vec<String>,
    },
    /// Create or update groups from YAML or JSON.
    Apply(With<apply::Arguments>),
    /// List groups, VMs, zones, hosts, images, machine types, events, pending pods or kept nodes.
    Get(With<get::Arguments>),
    /// Show all about a group or a VM.
    Describe(With<Subject>),
    /// Set a group's target size.
    Scale(With<scale::Arguments>),
    /// Delete a group or a VM. Deleting a VM lowers its group's target size by one.
    Delete(With<delete::Arguments>),
    /// Print a VM's join log.
    Logs(With<logs::Arguments>),
    /// Say which groups a workload fits, and how many nodes it would add.
    Explain(With<explain::Arguments>),
    /// Manage tokens, or make a sign-in link.
    Token(With<token::Arguments>),
    /// Save a copy of the database while the service runs.
    Backup(With<backup::Arguments>),
    /// Show what files would change. It exits with 0 if nothing, 1 if something, and 2 on an error.
    Diff(With<diff::Arguments>),
    /// Call off the removal of VMs, and uncordon their nodes.
    Keep(With<rescue::Keep>),
    /// Take back machines that have a Node and no record.
    Adopt(With<rescue::Adopt>),
    /// Drain VMs and shut them down. They still count in their group's target size.
    Stop(With<upkeep::Forcible>),
    /// Start stopped VMs, and uncordon their nodes.
    Start(With<upkeep::Vms>),
    /// Replace VMs with new ones.
    Replace(With<upkeep::Forcible>),
    /// Give up on VMs whose host is gone for good.
    Forget(With<upkeep::Forcible>),
    /// Replace a group's VMs that are out of date.
    Roll(With<upkeep::Roll>),
    /// Stop launching, replacing and repairing a group's VMs.
    Pause(With<upkeep::Group>),
    /// End a group's pause.
    Resume(With<upkeep::Group>),
    /// Stop launching VMs in a zone or on a host.
    Cordon(With<upkeep::Place>),
    /// Launch in a zone or on a host again, and end its drain.
    Uncordon(With<upkeep::Place>),
    /// Cordon a zone or a host, and replace its VMs by ones elsewhere.
    Drain(With<upkeep::Drain>),
    /// Take the newest build of an image.
    Refresh(With<upkeep::Image>),
    /// List a group's schedules, disruption windows and expiries by time.
    Calendar(With<upkeep::Range>),
    /// Make the service read its configuration file again.
    Reload(With<upkeep::DryRun>),
    /// Delete orphaned machines again, after a restore.
    ResumeSweep(With<upkeep::DryRun>),
    /// Print a completion script for a shell.
    Completions {
        /// The shell.
        shell: clap_complete::Shell,
    },
}

// A command's own arguments, with those for reaching the API. Clap would put a doc comment into the help.
#[derive(clap::Args)]
struct With<A: clap::Args> {
    #[command(flatten)]
    own: A,
    #[command(flatten)]
    connection: Connection,
}

impl<A: clap::Args> With<A> {
    async fn run<T>(self, command: impl AsyncFnOnce(&Client, A) -> anyhow::Result<T>) -> anyhow::Result<T> {
        command(&self.connection.open()?, self.own).await
    }
}

/// Runs the command on the process's command line.
#[tokio::main]
pub async fn main() -> ExitCode {
    let Arguments { command, log_format } = Arguments::parse();
    let is_service = matches!(command, Command::Serve { .. } | Command::Demo { .. });
    let default_filter = if is_service { "warn,nodeherd=info,kube=off" } else { "off,nodeherd=error" };
    let log = start_log(default_filter, log_format == "json");
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("nothing has used TLS yet");
    let size_limit = FileSizeLimit::watch();
    let failed = if matches!(command, Command::Diff(_)) { diff::FAILED.into() } else { ExitCode::FAILURE };
    let mut error = match run(command).await {
        Ok(code) => return code,
        Err(error) => error,
    };
    if let Ok(mut limit) = size_limit
        && limit.was_reached().await
    {
        error = error.context(FileSizeLimit::REACHED);
    }
    if log_format == "json" {
        tracing::error!("{error:#}");
    } else {
        drop(log);
        output::remark(format!("nodeherd: {error:#}"));
    }
    failed
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let done = match command {
        Command::Serve { config } => app::serve(&config).await,
        Command::Demo { listen } => demo::run(listen).await,
        Command::Init(arguments) => init::run(arguments).await,
        Command::Bake(arguments) => bake::run(arguments).await,
        Command::Doctor { config, launch: None, .. } => doctor::run(&Config::load(&config)?).await,
        Command::Doctor { config, launch: Some(zone), image } => {
            trial::run(Config::load(&config)?, zone.into(), image).await
        }
        Command::Restore { file, config } => restore::run_for(&Config::load(&config)?, &file).await,
        Command::Migrate { to, config } => migrate::run(&Config::load(&config)?, to).await,
        Command::Certs { dir, hosts } => certs::run(&dir, &hosts),
        Command::Apply(it) => it.run(apply::run).await,
        Command::Get(it) => it.run(get::run).await,
        Command::Describe(it) => it.run(describe::run).await,
        Command::Scale(it) => it.run(scale::run).await,
        Command::Delete(it) => it.run(delete::run).await,
        Command::Logs(it) => it.run(logs::run).await,
        Command::Explain(it) => it.run(explain::run).await,
        Command::Token(it) => it.run(token::run).await,
        Command::Backup(it) => it.run(backup::run).await,
        Command::Diff(it) => return it.run(diff::run).await,
        Command::Keep(it) => it.run(rescue::keep).await,
        Command::Adopt(it) => it.run(rescue::adopt).await,
        Command::Stop(it) => it.run(upkeep::stop).await,
        Command::Start(it) => it.run(upkeep::start).await,
        Command::Replace(it) => it.run(upkeep::replace).await,
        Command::Forget(it) => it.run(upkeep::forget).await,
        Command::Roll(it) => it.run(upkeep::roll).await,
        Command::Pause(it) => it.run(upkeep::pause).await,
        Command::Resume(it) => it.run(upkeep::resume).await,
        Command::Cordon(it) => it.run(upkeep::cordon).await,
        Command::Uncordon(it) => it.run(upkeep::uncordon).await,
        Command::Drain(it) => it.run(upkeep::drain).await,
        Command::Refresh(it) => it.run(upkeep::refresh).await,
        Command::Calendar(it) => it.run(upkeep::calendar).await,
        Command::Reload(it) => it.run(upkeep::reload).await,
        Command::ResumeSweep(it) => it.run(upkeep::resume_sweep).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "nodeherd", &mut script);
            Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
        }
    };
    done.map(|()| ExitCode::SUCCESS)
}
