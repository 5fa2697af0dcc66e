use std::{io::IsTerminal, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use nodeherd::{
    app::{self, Mode},
    config::{Config, DEFAULT_LISTEN},
};
use tracing_subscriber::EnvFilter;

/// Cloud-style Kubernetes node groups on your own hardware.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the service.
    Serve {
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// Run the service on simulated zones and a simulated cluster, with sample groups.
    Demo {
        #[arg(long, value_name = "ADDR", default_value = DEFAULT_LISTEN)]
        listen: String,
    },
    /// Check a configuration against the real zones and cluster.
    Doctor {
        #[arg(long, value_name = "FILE", default_value = "nodeherd.toml")]
        config: PathBuf,
        /// Take one VM through its life in this zone: launch, join, stop, start and delete.
        #[arg(long, value_name = "ZONE")]
        launch: String,
        /// The image for that VM, if not the zone's default.
        #[arg(long)]
        image: Option<String>,
    },
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command } = Arguments::parse();
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| {
        if matches!(command, Command::Doctor { .. }) {
            "error,kube=off"
        } else {
            "warn,nodeherd=info,kube=off"
        }
        .into()
    });
    let colours = std::io::stderr().is_terminal();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(colours)
        .with_writer(std::io::stderr)
        .init();
    rustls::crypto::aws_lc_rs::default_provider().install_default().expect("nothing has used TLS yet");
    match run(command).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nodeherd: {error:#}");
            ExitCode::FAILURE
        }
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Serve { config } => app::run(Config::load(&config)?, Mode::Serve).await,
        Command::Doctor { config, launch, image } => {
            app::trial::run(Config::load(&config)?, launch.into(), image).await
        }
        Command::Demo { listen } => app::demo::run(listen).await,
    }
}
