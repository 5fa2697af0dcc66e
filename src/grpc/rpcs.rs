use std::sync::Arc;

use prost::Message;
use tonic::{Code, Request, Response, Status};

use super::{
    convert, prices,
    wire::{
        DeltaRequest, ExternalGrpcNode, GroupRequest, NodeGroupDeleteNodesRequest, NodeGroupForNodeRequest,
        NodeGroupForNodeResponse, NodeGroupNodesResponse, NodeGroupTargetSizeResponse,
        NodeGroupTemplateNodeInfoResponse, NodeGroupsResponse, Nothing, Pod, PriceResponse,
        PricingNodePriceRequest, PricingPodPriceRequest, cloud_provider_server,
    },
};
use crate::{
    grpc::wire::{GetAvailableGpuTypesResponse, GpuLabelResponse},
    model::{GPU_LABEL, INSTANCE_TYPE_LABEL},
    service::{self, Error, ErrorClass, Resize, Service},
};

pub struct Rpcs {
    pub service: Arc<Service>,
}

type Reply<T> = Result<Response<T>, Status>;

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        let code = match error.class() {
            ErrorClass::Malformed | ErrorClass::Invalid => Code::InvalidArgument,
            ErrorClass::NotFound => Code::NotFound,
            ErrorClass::Conflict => Code::FailedPrecondition,
            _ => {
                tracing::error!(%error, "a call of Cluster Autoscaler failed");
                Code::Internal
            }
        };
        Self::new(code, format!("{}: {error}", error.code()))
    }
}

impl Rpcs {
    async fn resize(&self, request: DeltaRequest, how: fn(i64) -> Resize) -> Reply<Nothing> {
        self.service
            .resize(&service::Request::by_cluster_autoscaler(), &request.id.into(), how(request.delta.into()))
            .await?;
        Ok(Nothing {}.into())
    }
}

#[tonic::async_trait]
impl cloud_provider_server::CloudProvider for Rpcs {
    async fn node_groups(&self, _: Request<Nothing>) -> Reply<NodeGroupsResponse> {
        Ok(NodeGroupsResponse {
            node_groups: self.service.autoscaled_groups().await?.iter().map(convert::group).collect(),
        }
        .into())
    }

    async fn node_group_for_node(
        &self,
        request: Request<NodeGroupForNodeRequest>,
    ) -> Reply<NodeGroupForNodeResponse> {
        let group = self
            .service
            .autoscaled_group_of(&request.into_inner().node.unwrap_or_default().provider_id)
            .await?;
        Ok(NodeGroupForNodeResponse { node_group: group.as_ref().map(convert::group) }.into())
    }

    async fn pricing_node_price(&self, request: Request<PricingNodePriceRequest>) -> Reply<PriceResponse> {
        let request = request.into_inner();
        let hours = prices::hours(request.start.or(request.old_start), request.end.or(request.old_end))?;
        let node = request.node.unwrap_or_default();
        let of_vm = self.service.vm_with_provider_id(&node.provider_id).await?.map(|vm| vm.machine_type);
        let machine_type = of_vm.or(node.labels.get(INSTANCE_TYPE_LABEL).map(|name| name.as_str().into()));
        Ok(PriceResponse { price: prices::of_node(&self.service.catalog(), machine_type.as_ref())? * hours }
            .into())
    }

    async fn pricing_pod_price(&self, request: Request<PricingPodPriceRequest>) -> Reply<PriceResponse> {
        let request = request.into_inner();
        let hours = prices::hours(request.start.or(request.old_start), request.end.or(request.old_end))?;
        let bytes = if request.pod.is_empty() { request.old_pod } else { request.pod };
        let pod = Pod::decode(bytes.as_slice())
            .map_err(|error| Status::invalid_argument(format!("the pod: {error}")))?;
        Ok(PriceResponse { price: prices::of_pod(&self.service.catalog(), &pod)? * hours }.into())
    }

    async fn gpu_label(&self, _: Request<Nothing>) -> Reply<GpuLabelResponse> {
        Ok(GpuLabelResponse { label: GPU_LABEL.into() }.into())
    }

    async fn get_available_gpu_types(&self, _: Request<Nothing>) -> Reply<GetAvailableGpuTypesResponse> {
        let catalog = self.service.catalog();
        let with_gpu = catalog.machine_types.iter().filter(|(_, machine)| machine.has_gpu());
        Ok(GetAvailableGpuTypesResponse {
            gpu_types: with_gpu.map(|(name, _)| (name.to_string(), Nothing {})).collect(),
        }
        .into())
    }

    // The autoscaler is exiting, and the VMs stay.
    async fn cleanup(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Nothing {}.into())
    }

    // Every read is of the current state already.
    async fn refresh(&self, _: Request<Nothing>) -> Reply<Nothing> {
        Ok(Nothing {}.into())
    }

    async fn node_group_target_size(
        &self,
        request: Request<GroupRequest>,
    ) -> Reply<NodeGroupTargetSizeResponse> {
        let group = self.service.autoscaled_group(&request.into_inner().id.into()).await?;
        Ok(NodeGroupTargetSizeResponse { target_size: group.target.cast_signed() }.into())
    }

    async fn node_group_increase_size(&self, request: Request<DeltaRequest>) -> Reply<Nothing> {
        self.resize(request.into_inner(), Resize::Increase).await
    }

    async fn node_group_decrease_target_size(&self, request: Request<DeltaRequest>) -> Reply<Nothing> {
        self.resize(request.into_inner(), Resize::Decrease).await
    }

    async fn node_group_delete_nodes(&self, request: Request<NodeGroupDeleteNodesRequest>) -> Reply<Nothing> {
        let NodeGroupDeleteNodesRequest { nodes, id } = request.into_inner();
        let id_or_name =
            |node: ExternalGrpcNode| if node.provider_id.is_empty() { node.name } else { node.provider_id };
        let nodes: Vec<_> = nodes.into_iter().map(id_or_name).collect();
        self.service.delete_nodes(&service::Request::by_cluster_autoscaler(), &id.into(), &nodes).await?;
        Ok(Nothing {}.into())
    }

    async fn node_group_nodes(&self, request: Request<GroupRequest>) -> Reply<NodeGroupNodesResponse> {
        let instances = self.service.instances(&request.into_inner().id.into()).await?;
        Ok(NodeGroupNodesResponse { instances: instances.iter().map(convert::instance).collect() }.into())
    }

    async fn node_group_template_node_info(
        &self,
        request: Request<GroupRequest>,
    ) -> Reply<NodeGroupTemplateNodeInfoResponse> {
        let group = self.service.autoscaled_group(&request.into_inner().id.into()).await?;
        let host = match group.definition.zones.first() {
            Some(zone) => self.service.likely_host(zone).await?,
            None => None,
        };
        let template = convert::template(&group, &self.service.catalog(), host.as_ref());
        let node = template
            .ok_or_else(|| Status::failed_precondition("its machine type is not configured"))?
            .encode_to_vec();
        Ok(NodeGroupTemplateNodeInfoResponse { old_node: node.clone(), node }.into())
    }

    async fn node_group_get_options(&self, _: Request<GroupRequest>) -> Reply<Nothing> {
        Ok(Nothing {}.into())
    }
}
