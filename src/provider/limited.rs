//! Gives every call to a zone a deadline, and bounds how many run at once.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tower::{ServiceBuilder, ServiceExt, limit::GlobalConcurrencyLimitLayer};

use super::{Launch, MachineTypes, Provider, Result};
use crate::model::{Failure, FailureCode, HostName, Inventory, StoredImage, Timeouts, VmName, Zone};

/// sshd starts dropping connections at ten.
const CALLS_AT_ONCE: usize = 8;

pub struct Limited {
    provider: Arc<dyn Provider>,
    call_limit: Duration,
    launch_limit: Duration,
    calls: GlobalConcurrencyLimitLayer,
    /// Apart from the other calls, so that slow launches never hold up a listing or a delete.
    launches: GlobalConcurrencyLimitLayer,
    starts: GlobalConcurrencyLimitLayer,
    parks: GlobalConcurrencyLimitLayer,
    listings: GlobalConcurrencyLimitLayer,
}

impl Limited {
    pub fn new(provider: Arc<dyn Provider>, timeouts: &Timeouts, zone: &Zone) -> Self {
        let at_once = zone.max_launches as usize;
        let lanes = if zone.provider.capabilities().separate_pool_launches { 2 } else { 1 };
        Self {
            provider,
            call_limit: timeouts.provider_call,
            launch_limit: timeouts.launch,
            calls: GlobalConcurrencyLimitLayer::new(CALLS_AT_ONCE),
            launches: GlobalConcurrencyLimitLayer::new(at_once * lanes),
            starts: GlobalConcurrencyLimitLayer::new(at_once),
            parks: GlobalConcurrencyLimitLayer::new(at_once),
            listings: GlobalConcurrencyLimitLayer::new(1),
        }
    }

    async fn call<T>(&self, call: BoxFuture<'_, Result<T>>) -> Result<T> {
        within(&self.calls, self.call_limit, FailureCode::ProviderTimeout, call).await
    }
}

async fn within<T>(
    slots: &GlobalConcurrencyLimitLayer,
    limit: Duration,
    late: FailureCode,
    call: BoxFuture<'_, Result<T>>,
) -> Result<T> {
    let mut call = Some(call);
    let once = tower::service_fn(move |()| call.take().expect("oneshot calls once"));
    let reply = ServiceBuilder::new().layer(slots.clone()).timeout(limit).service(once).oneshot(()).await;
    reply.map_err(|error| match error.downcast::<Failure>() {
        Ok(failure) => *failure,
        Err(_) => {
            late.because(format!("the provider gave no answer within {}", humantime::format_duration(limit)))
        }
    })
}

#[async_trait]
impl Provider for Limited {
    async fn list(&self) -> Result<Inventory> {
        within(&self.listings, self.call_limit, FailureCode::ProviderTimeout, self.provider.list()).await
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        let launch = self.provider.launch(launch);
        within(&self.launches, self.launch_limit, FailureCode::LaunchTimeout, launch).await
    }

    async fn check_import(&self) -> Result<()> {
        self.call(self.provider.check_import()).await
    }

    async fn stored_images(&self) -> Result<Vec<StoredImage>> {
        self.call(self.provider.stored_images()).await
    }

    async fn remove_image(&self, image: &StoredImage) -> Result<bool> {
        self.call(self.provider.remove_image(image)).await
    }

    async fn sweep_seeds(&self) -> Result<()> {
        self.call(self.provider.sweep_seeds()).await
    }

    async fn hosts_without(&self, image: &str) -> Result<Vec<HostName>> {
        self.call(self.provider.hosts_without(image)).await
    }

    async fn keep_as_image(&self, name: &VmName, image: &str) -> Result<()> {
        let keep = self.provider.keep_as_image(name, image);
        within(&self.launches, self.launch_limit, FailureCode::ProviderTimeout, keep).await
    }

    async fn shut_down(&self, name: &VmName) -> Result<()> {
        self.call(self.provider.shut_down(name)).await
    }

    async fn park(&self, name: &VmName) -> Result<()> {
        within(&self.parks, self.launch_limit, FailureCode::ProviderTimeout, self.provider.park(name)).await
    }

    async fn start(&self, name: &VmName) -> Result<()> {
        within(&self.starts, self.launch_limit, FailureCode::ProviderTimeout, self.provider.start(name)).await
    }

    async fn power_off(&self, name: &VmName) -> Result<()> {
        self.call(self.provider.power_off(name)).await
    }

    async fn delete(&self, name: &VmName) -> Result<()> {
        self.call(self.provider.delete(name)).await
    }

    fn adopt(&self, name: &VmName) {
        self.provider.adopt(name);
    }

    async fn dictated_id(&self, name: &VmName) -> Result<Option<String>> {
        self.call(self.provider.dictated_id(name)).await
    }

    async fn diagnose(&self, machine_types: &MachineTypes) -> Result<Vec<Failure>> {
        self.call(self.provider.diagnose(machine_types)).await
    }

    async fn check_image(&self, image: &str) -> Result<()> {
        self.call(self.provider.check_image(image)).await
    }

    async fn guest_log(&self, name: &VmName) -> Result<String> {
        self.call(self.provider.guest_log(name)).await
    }
}
