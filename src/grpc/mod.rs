//! Cluster Autoscaler's externalgrpc protocol.

mod convert;
mod prices;
mod rpcs;

pub mod wire {
    tonic::include_proto!("clusterautoscaler.cloudprovider.v1.externalgrpc");
}

use std::{fs, net::TcpListener, path::Path, sync::Arc};

use anyhow::Context;
use tokio_util::sync::CancellationToken;
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig, server::TcpIncoming};

use crate::service::Service;

/// Every client must show a certificate that the folder's CA has signed.
fn mutual_tls(folder: &Path) -> anyhow::Result<ServerTlsConfig> {
    let read = |name| {
        fs::read(folder.join(name)).with_context(|| format!("cannot read {}", folder.join(name).display()))
    };
    let identity = Identity::from_pem(read("server.crt")?, read("server.key")?);
    Ok(ServerTlsConfig::new().identity(identity).client_ca_root(Certificate::from_pem(read("ca.crt")?)))
}

/// Fails on certificates that cannot be used, or on none where they are needed.
pub fn server(address: std::net::IpAddr, certs_dir: Option<&Path>) -> anyhow::Result<Server> {
    let Some(folder) = certs_dir else {
        anyhow::ensure!(
            address.is_loopback(),
            "grpc.listen: off loopback it needs mutual TLS; run `nodeherd certs` and set grpc.certs_dir"
        );
        return Ok(Server::builder());
    };
    let server = Server::builder().tls_config(mutual_tls(folder).context("grpc.certs_dir")?);
    server.with_context(|| {
        format!(
            "grpc.certs_dir: ca.crt, server.crt and server.key in {} are not a usable set",
            folder.display()
        )
    })
}

pub fn serve(
    service: Arc<Service>,
    listener: TcpListener,
    certs_dir: Option<&Path>,
    stop: CancellationToken,
) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + Send + use<>> {
    let mut server = server(listener.local_addr()?.ip(), certs_dir)?.trace_fn(|request| {
        let id = crate::telemetry::log::new_request_id();
        tracing::info_span!("request", %id, method = "gRPC", path = request.uri().path())
    });
    tracing::info!("serving Cluster Autoscaler on {}", listener.local_addr()?);
    listener.set_nonblocking(true)?;
    let incoming = TcpIncoming::from(tokio::net::TcpListener::from_std(listener)?).with_nodelay(Some(true));
    let router =
        server.add_service(wire::cloud_provider_server::CloudProviderServer::new(rpcs::Rpcs { service }));
    Ok(async move { Ok(router.serve_with_incoming_shutdown(incoming, stop.cancelled_owned()).await?) })
}
