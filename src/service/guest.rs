//! Progress that a booting VM reports itself.

use std::{iter, slice};

use super::{Error, Result, Service};
use crate::{model::VmName, reconcile::wake::Wake, system::clock};

impl Service {
    pub fn is_guest(&self, vm: &VmName, secret: &str) -> bool {
        self.current_bootstrap().is_guest_secret(vm, secret)
    }

    /// Takes the whole of the guest's join log so far.
    pub async fn report_progress(&self, name: &VmName, log: &str) -> Result<()> {
        let report = self.current_bootstrap().read_log(name, log);
        let mut tx = self.store.write().await?;
        let stored = tx.vm(name).await?.ok_or_else(|| Error::VmNotFound(name.to_string()))?;
        // The secret stays readable on the VM, so it must not let the record be rewritten later.
        if !stored.is_on_its_way() {
            return Err(Error::WrongPhase("the join is over".into()));
        }
        let mut vm = stored.clone();
        vm.reports_itself = true;
        vm.take_report(&report, clock::now());
        tx.save_vms(iter::once(&stored), slice::from_ref(&vm)).await?;
        tx.save_log(name, &report.log).await?;
        let waker = self.waker.clone();
        Ok(tx.commit_then(move || waker.wake(Wake::Group(vm.group))).await?)
    }
}
