//! A blocking gRPC client, as Cluster Autoscaler would be.

use nodeherd::internals::grpc::wire::*;
use tonic::transport::{Channel, ClientTlsConfig};

use super::Herd;

pub const GRPC: &str = "\n[grpc]\nlisten = '127.0.0.1:0'\n";

pub struct Autoscaler {
    runtime: tokio::runtime::Runtime,
    channel: Channel,
}

impl Autoscaler {
    pub fn connect(herd: &Herd, tls: Option<ClientTlsConfig>) -> Self {
        let log = herd.log();
        let address = log.rsplit_once("serving Cluster Autoscaler on ").unwrap().1.lines().next().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let endpoint = match tls {
            Some(tls) => Channel::from_shared(format!("https://{address}")).unwrap().tls_config(tls).unwrap(),
            None => Channel::from_shared(format!("http://{address}")).unwrap(),
        };
        Self { channel: runtime.block_on(async { endpoint.connect_lazy() }), runtime }
    }

    /// By the name on the wire and with any messages, so that a test can use those of one version.
    pub fn call<R: prost::Message + Default + 'static>(
        &self,
        rpc: &str,
        request: impl prost::Message + 'static,
    ) -> Result<R, tonic::Status> {
        let path =
            format!("/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/{rpc}").parse().unwrap();
        self.runtime.block_on(async {
            let mut client = tonic::client::Grpc::new(self.channel.clone());
            client.ready().await.map_err(|error| tonic::Status::unavailable(error.to_string()))?;
            Ok(client
                .unary(tonic::Request::new(request), path, tonic_prost::ProstCodec::default())
                .await?
                .into_inner())
        })
    }

    pub fn about<R: prost::Message + Default + 'static>(&self, rpc: &str, group: &str) -> R {
        self.call(rpc, GroupRequest { id: group.into() }).unwrap()
    }

    pub fn instances(&self, group: &str) -> Vec<Instance> {
        self.about::<NodeGroupNodesResponse>("NodeGroupNodes", group).instances
    }

    pub fn resize(&self, group: &str, delta: i32) -> Result<Nothing, tonic::Status> {
        let rpc = if delta > 0 { "NodeGroupIncreaseSize" } else { "NodeGroupDecreaseTargetSize" };
        self.call(rpc, DeltaRequest { delta, id: group.into() })
    }

    pub fn delete(&self, group: &str, provider_id: &str) -> Result<Nothing, tonic::Status> {
        self.call(
            "NodeGroupDeleteNodes",
            NodeGroupDeleteNodesRequest { nodes: vec![node(provider_id)], id: group.into() },
        )
    }
}

/// As the autoscaler makes one up for an instance that has no Node.
pub fn node(provider_id: &str) -> ExternalGrpcNode {
    ExternalGrpcNode { provider_id: provider_id.into(), name: provider_id.into(), labels: [].into() }
}
