//! The settings that a reload replaces, and asking for one. `app/reload.rs` carries it out.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};

use super::{Error, Request, Result, Service};
use crate::{
    api::Reloaded,
    bootstrap::Bootstrap,
    model::{Catalog, Role, SigningKey},
};

/// More callers wait for a place.
const RELOADS_QUEUED: usize = 8;

pub(crate) struct Settings {
    pub catalog: Arc<Catalog>,
    pub bootstrap: Arc<Bootstrap>,
    pub signing_keys: Vec<SigningKey>,
}

pub(crate) struct ReloadAsked {
    pub actor: String,
    pub dry_run: bool,
    pub reply: oneshot::Sender<Result<Reloaded>>,
}

impl Service {
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        self.settings.borrow().catalog.clone()
    }

    pub(super) fn current_bootstrap(&self) -> Arc<Bootstrap> {
        self.settings.borrow().bootstrap.clone()
    }

    pub(crate) fn signing_keys(&self) -> Vec<SigningKey> {
        self.settings.borrow().signing_keys.clone()
    }

    /// Once the service is at work, the caller must hold the writing transaction.
    pub(crate) fn take_settings(&self, settings: Settings) {
        self.settings.send_replace(settings);
    }

    /// For the one task that carries reloads out.
    pub(crate) fn receive_reloads(&self) -> mpsc::Receiver<ReloadAsked> {
        let (sender, receiver) = mpsc::channel(RELOADS_QUEUED);
        self.reloads.get_or_init(|| sender);
        receiver
    }

    pub(crate) async fn reload(&self, request: &Request) -> Result<Reloaded> {
        if !request.caller.is(Role::Admin) {
            return Err(Error::needs(Role::Admin, "a reload"));
        }
        let no_file = || Error::WrongPhase("this service was started without a configuration file".into());
        let reloads = self.reloads.get().ok_or_else(no_file)?;
        let (reply, answer) = oneshot::channel();
        reloads
            .send(ReloadAsked { actor: request.caller.actor(), dry_run: request.dry_run, reply })
            .await
            .ok();
        answer.await.map_err(|_| Error::Internal("the service is stopping".into()))?
    }
}
