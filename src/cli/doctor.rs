//! `nodeherd doctor`: checks a configuration against the real cluster and zones, and says how to fix each fault.

use std::{fmt::Display, io::ErrorKind, time::Duration};

use anyhow::ensure;
use tokio::net::{TcpListener, TcpStream};
use url::Url;

use crate::{
    app::{
        data_dir::{self, DataDir},
        links::Links,
        tls,
    },
    cli::output::say,
    cluster::{
        Cluster,
        kubernetes::{Access, Kubernetes},
    },
    config::{Backend, ClusterSource, Config},
    images,
    model::{Catalog, Failure, FailureCode, InstallationId, Joining, ProviderKind, ZoneName, shown_url},
    provider::{Limited, Provider},
    system::web_client::is_loopback,
};

const CLUSTER_LIMIT: Duration = Duration::from_secs(40);
const CONNECT_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
struct Report {
    faults: usize,
}

impl Report {
    fn pass(&self, what: &str, found: impl Display) {
        say(format!("ok    {what}: {found}"));
    }

    fn fail(&mut self, what: &str, cause: impl Display, fix: &str) {
        self.faults += 1;
        say(format!("FAIL  {what}: {cause}\n      Fix: {fix}"));
    }

    fn check<T>(&mut self, what: &str, result: anyhow::Result<T>, fix: &str) -> Option<T> {
        result.map_err(|error| self.fail(what, format!("{error:#}"), fix)).ok()
    }

    fn take<T>(&mut self, what: &str, result: Result<T, Failure>) -> Option<T> {
        result.map_err(|failure| self.fail(what, &failure.message, &failure.hint)).ok()
    }
}

pub async fn run(config: &Config) -> anyhow::Result<()> {
    let mut report = Report::default();
    check_files(&mut report, config);
    check_listeners(&mut report, config);
    match &config.cluster {
        ClusterSource::Simulated => report.pass("cluster", "simulated"),
        ClusterSource::Kubernetes(access, joining) => {
            if tokio::time::timeout(CLUSTER_LIMIT, check_cluster(&mut report, config, access, joining))
                .await
                .is_err()
            {
                report.fail(
                    "cluster",
                    "the API server does not answer",
                    FailureCode::ClusterUnreachable.hint(),
                );
            }
        }
    }
    for (name, backend) in &config.backends {
        check_zone(&mut report, &config.catalog, name, backend.clone()).await;
    }
    if let (Some(listen), Some(url)) = (&config.guest_listen, &config.bootstrap.guest_url) {
        check_guest_listener(&mut report, listen, url).await;
    }
    if let Some(settings) = &config.oidc {
        let checked = async { crate::oidc::Oidc::new(settings.clone())?.check().await };
        if report.check("oidc", checked.await, "Check `oidc.issuer` and `oidc.ca_file`.").is_some() {
            report
                .pass("oidc", format!("the provider answers; its client must allow {}", *settings.redirect));
        }
    }
    check_stored_data(&mut report, config).await;
    ensure!(report.faults == 0, "faults found: {}", report.faults);
    Ok(())
}

fn check_files(report: &mut Report, config: &Config) {
    let nearest = config.data_dir.ancestors().find(|folder| folder.exists()).unwrap_or(&config.data_dir);
    match (tempfile::tempfile_in(nearest), data_dir::check_not_emptied(&config.data_dir)) {
        (Ok(_), Ok(())) => report.pass("data_dir", config.data_dir.display()),
        (_, Err(error)) => report.fail("data_dir", error.to_string(), "docs/operating.md has both ways."),
        (Err(error), _) => report.fail(
            "data_dir",
            format!("cannot write in {}: {error}", nearest.display()),
            "Make it a folder that nodeherd's user owns.",
        ),
    }
    if let Some(grpc) = &config.grpc {
        let usable = |mut addresses: std::vec::IntoIter<std::net::SocketAddr>| {
            addresses.try_for_each(|address| {
                crate::grpc::server(address.ip(), grpc.certs_dir.as_deref()).map(drop)
            })
        };
        match std::net::ToSocketAddrs::to_socket_addrs(&grpc.listen)
            .map_err(anyhow::Error::new)
            .and_then(usable)
        {
            Ok(()) => report.pass("grpc", &grpc.listen),
            Err(error) => {
                report.fail("grpc", format!("{error:#}"), "Set it up as docs/cluster-autoscaler.md shows.")
            }
        }
    }
    for (what, files) in [("tls", &config.tls), ("guest.tls", &config.guest_tls)] {
        let Some(files) = files else { continue };
        if report.check(what, tls::server_config(files), "Give a PEM certificate and its key.").is_some() {
            report.pass(what, "the key goes with the certificate");
        }
    }
    report.check("NODEHERD_TOKEN", crate::app::environment_token(), "Correct it, or unset it.");
}

fn check_listeners(report: &mut Report, config: &Config) {
    let grpc = config.grpc.as_ref().map(|grpc| &grpc.listen);
    // Held together, so that two keys cannot name one port.
    let mut listeners = Vec::new();
    for (key, address) in [
        ("listen", Some(&config.listen)),
        ("guest.listen", config.guest_listen.as_ref()),
        ("grpc.listen", grpc),
    ] {
        let Some(address) = address else { continue };
        match std::net::TcpListener::bind(address) {
            Ok(listener) => listeners.push(listener),
            Err(error) if error.kind() == ErrorKind::AddrInUse && data_dir::is_in_use(&config.data_dir) => {}
            Err(error) => report.fail(
                key,
                format!("cannot listen on {address}: {error}"),
                "Use an address of this host, and a free port.",
            ),
        }
    }
}

/// What `serve` checks at its start, without disturbing one that runs.
async fn check_stored_data(report: &mut Report, config: &Config) -> Option<()> {
    let opened = async {
        let store = DataDir::peek(config).await?;
        if let Some(database) = config.chosen_database()? {
            report.pass("database", format!("PostgreSQL answers at {}", database.location()));
            data_dir::check_none_left_behind(&config.data_dir).await?;
        }
        let Some(store) = store else { return Ok(None) };
        store.check_integrity().await?;
        data_dir::check_readable(&store).await?;
        data_dir::check_not_moved(&store).await?;
        let id = store.read().await?.installation_id().await?;
        anyhow::Ok(id.map(|id| (store, id)))
    };
    let opened = opened.await;
    let fix = "See docs/operating.md, or docs/high-availability.md for PostgreSQL.";
    let (store, installation) = report.check("database", opened, fix)??;
    let links = match Links::open(config, &installation, &[]).await {
        // It has been reported with the cluster or the zone.
        Err(_) if report.faults > 0 => return None,
        links => report.check("zones", links, "Correct the zone's table.")?,
    };
    let fit =
        crate::reconcile::check_configuration(&store, &config.catalog, &*links.cluster, &links.zones).await;
    let warnings = report.check(
        "stored groups",
        fit,
        "Put it back in the configuration until no group or VM uses it.",
    )?;
    warnings.iter().for_each(|warning| say(format!("warn  stored groups: {warning}")));
    report.pass("stored groups", "none keeps nodeherd from starting");
    Some(())
}

async fn check_cluster(
    report: &mut Report,
    config: &Config,
    access: &Access,
    joining: &Joining,
) -> Option<()> {
    let unusable = |error| {
        report.fail(
            "cluster",
            format!("{error:#}"),
            "Set `cluster.kubeconfig` and `cluster.context` to what kubectl can use.",
        )
    };
    let cluster = Kubernetes::connect(access).map_err(unusable).ok()?.joined_by(joining.clone());
    if let Some(path) = &config.sim_kubeconfig {
        report.check(
            "cluster.sim_kubeconfig",
            Kubernetes::open(Some(path)).await,
            "Give a file that kubectl can use.",
        );
    }
    let missing = report.take("cluster", cluster.missing_rights().await)?;
    if !missing.is_empty() {
        report.fail(
            "cluster rights",
            format!("it may not {}", missing.join(", ")),
            "Apply deploy/rbac.yaml, and use the output of scripts/kubeconfig.",
        );
        return None;
    }
    report.pass("cluster rights", "all that nodeherd needs");
    if config.kube.node_groups {
        report.check(
            "kube.node_groups",
            async { crate::kube::Resources::connect(config)?.check().await }.await,
            "Apply deploy/chart/files/crd.yaml and deploy/rbac-node-groups.yaml.",
        );
    }
    let info = report.take("cluster", cluster.describe().await)?;
    let unjoinable = |why| {
        report.fail(
            "cluster",
            why,
            "Check `cluster.join`. On a kubeadm control plane, run `kubeadm init phase bootstrap-token`.",
        )
    };
    let target = info.join.map_err(unjoinable).ok()?;
    if target.endpoint.rsplit_once(':').is_some_and(|(host, _)| is_loopback(host)) {
        let fix = "Put an address that VMs can reach as `cluster.endpoint`, or with kubeadm as the `server` in kube-public/cluster-info.";
        report.fail(
            "cluster",
            format!("VMs would join at {}, which is their own loopback", target.endpoint),
            fix,
        );
    } else {
        report.pass("cluster", format!("Kubernetes {}; VMs join at {}", info.version, target.endpoint));
    }
    if let Some(trusted) = config.bootstrap.os.configured_authority()
        && report.take("cluster", cluster.authorities().await)?.is_some_and(|pem| !pem.contains(&trusted))
    {
        let fix = "Use this cluster's own worker config. docs/talos.md shows how to read it from a worker.";
        report.fail(
            "cluster.talos_config",
            "it trusts another cluster's CA, so VMs would not join this one",
            fix,
        );
    }
    if !joining.method.traits().needs_signed_tokens {
        return Some(());
    }
    report.take("token signing", cluster.check_token_signing().await)?;
    report.pass("token signing", "a new token was signed");
    Some(())
}

async fn check_zone(report: &mut Report, catalog: &Catalog, name: &ZoneName, backend: Backend) -> Option<()> {
    let what = format!("zone {name}");
    let zone = &catalog.zones[name];
    if zone.provider == ProviderKind::Sim {
        report.pass(&what, "simulated");
        return None;
    }
    let unopened = |error| report.fail(&what, format!("{error:#}"), "Correct the zone's table.");
    let opened = backend.open(name, zone, InstallationId::generate(rand::random())).map_err(unopened).ok()?;
    let provider = Limited::new(opened.provider, &catalog.timeouts, zone);
    for fault in report.take(&what, provider.diagnose(&catalog.machine_types).await)? {
        report.fail(&what, &fault.message, &fault.hint);
    }
    let inventory = report.take(&what, provider.list().await)?;
    report.pass(&what, opened.location);
    for (part, fault) in
        [("network", inventory.network_fault.clone()), ("storage", inventory.storage_fault.clone())]
    {
        let what = format!("{what} {part}");
        report.take(&what, fault.map_or(Ok(()), Err)).inspect(|()| report.pass(&what, "no fault found"));
    }
    for (host, fault) in inventory.hosts.iter().filter_map(|(name, host)| Some((name, host.fault.as_ref()?)))
    {
        say(format!("warn  {what}: host {host} {fault}, so it gets no VM"));
    }
    for image in zone.resolve_image(None).iter().chain(zone.image_aliases.values()) {
        let what = format!("{what} image");
        let arch = catalog.machine_types.values().next().and_then(|machine| machine.arch);
        let Some(fetched) = catalog.image_to_fetch(name, image, arch, &inventory) else {
            report.take(&what, provider.check_image(image).await).inspect(|()| report.pass(&what, image));
            continue;
        };
        let (source, store) = tokio::join!(images::check_source(&fetched), provider.check_import());
        if report.take(&what, source).zip(report.take(&what, store)).is_some() {
            report.pass(&what, format!("{image} can be downloaded from {}", shown_url(&fetched.source.url)));
        }
    }
    for root in zone.mount_roots.iter().filter(|root| !root.is_dir()) {
        report.fail(
            &what,
            format!("{} is not a folder", root.display()),
            "Create it, or take it out of `mount_roots`.",
        );
    }
    let smallest = catalog.machine_types.values().map(|machine| machine.memory).min()?;
    if zone.max_memory.is_some_and(|limit| limit < smallest) {
        report.fail(
            &what,
            format!("the smallest machine type needs {smallest}, more than `max_memory`"),
            "Raise `max_memory`.",
        );
    }
    Some(())
}

/// Only this host's side can be tried; `--launch` does not use the listener.
async fn check_guest_listener(report: &mut Report, listen: &str, url: &Url) {
    let listener = TcpListener::bind(listen).await;
    if listener.as_ref().is_err_and(|error| error.kind() != ErrorKind::AddrInUse) {
        return;
    }
    let address =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or_default());
    let fix = "Set `guest.url` to the address and port at which VMs reach `guest.listen`.";
    match tokio::time::timeout(CONNECT_LIMIT, TcpStream::connect(&address))
        .await
        .unwrap_or(Err(ErrorKind::TimedOut.into()))
    {
        Ok(stream) if stream.peer_addr().is_ok_and(|peer| peer.ip().is_loopback()) => {
            report.fail("guest.url", format!("{address} is loopback, which in a VM is the VM itself"), fix);
        }
        Ok(_) => report.pass("guest.url", format!("{address} answers from this host")),
        Err(error) => report.fail("guest.url", format!("cannot connect to {address}: {error}"), fix),
    }
}
