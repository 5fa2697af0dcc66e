//! Decides the next step for one resource. No I/O.

use jiff::Timestamp;
use kube::api::ObjectMeta;

use super::{
    objects::{Listing, NodeGroup, Past, ReplicasWriter, SECRET_LABEL, UserData},
    status::Status,
};
use crate::{
    model::{
        ConditionReason, FailureCode, Faults, Group, ResourceLink, ResourceSpec, SecretKey, Verdict,
        fingerprint, path_in_resource,
    },
    service::{Declaration, Error, Release},
};

#[derive(Debug, PartialEq)]
pub(super) enum Step {
    AddFinalizer,
    RemoveFinalizer,
    Declare(Declaration),
    /// Unless [`is_cleanup`] holds.
    Delete,
    /// The nodes go, also those whose pods have no other place.
    Confirm,
    Release(Release),
    /// `kubectl scale` to the number that is there already would change nothing, so that number follows the target.
    SetReplicas(u32),
    Report(Status),
}

pub(super) struct Facts<'a> {
    pub resource: &'a NodeGroup,
    /// The one of the resource's name.
    pub group: Option<&'a Group>,
    /// Some of its VMs await the confirmation of its deletion.
    pub is_unconfirmed: bool,
    pub secrets: &'a Listing<UserData>,
    pub secrets_namespace: &'a str,
    /// What `service` has answered to the same facts.
    pub refusal: Option<&'a Verdict>,
    pub now: Timestamp,
}

impl Facts<'_> {
    pub fn next_step(&self) -> Option<Step> {
        let own = self.group.filter(|group| group.follows(self.resource.uid()));
        if own.is_none() && self.group.is_some_and(|group| group.resource.is_some()) {
            return Some(Step::Release(Release::Missing));
        }
        match (self.resource.is_deleted(), self.resource.has_finalizer(), own) {
            (true, true, None) => Some(Step::RemoveFinalizer),
            (true, false, None) => None,
            (true, _, Some(_)) if self.resource.keeps_group() => Some(Step::Release(Release::Kept)),
            (true, _, Some(_)) if self.is_unconfirmed && self.resource.is_deletion_confirmed() => {
                Some(Step::Confirm)
            }
            (true, _, Some(group)) if group.deleting => self.report(own, None),
            (true, true, Some(_)) if self.resource.past == Past::Unwatched => {
                Some(Step::Release(Release::Unwatched))
            }
            (true, true, Some(_)) => Some(Step::Delete),
            (true, _, Some(_)) => Some(Step::Release(Release::Kept)),
            // It comes before the group, so that no VM outlives a resource that is deleted at once.
            (false, false, _) => Some(Step::AddFinalizer),
            (false, true, _) if self.group.is_some_and(|group| group.deleting) => self.report(None, None),
            (false, true, _) => self.follow(own),
        }
    }

    fn follow(&self, own: Option<&Group>) -> Option<Step> {
        let accepted = own.and_then(|group| group.resource.as_ref());
        let declaration = match self.declaration(accepted) {
            Ok(declaration) => declaration?,
            Err(refusal) => return self.report(self.group, Some(&refusal)),
        };
        let is_scaled = self.resource.replicas_writer() != ReplicasWriter::Manifest;
        match own.zip(accepted) {
            Some((_, link)) if link.is_later_than(&declaration.link) => {
                Some(Step::Release(Release::Restored))
            }
            Some((group, link)) if *link == declaration.link => match link.replicas {
                Some(replicas) if is_scaled && replicas != group.target => {
                    Some(Step::SetReplicas(group.target))
                }
                _ => self.report(own, None),
            },
            _ if self.refusal.is_some() => self.report(self.group, self.refusal),
            _ => Some(Step::Declare(declaration)),
        }
    }

    /// There is none while its Secret cannot be seen.
    fn declaration(&self, accepted: Option<&ResourceLink>) -> Result<Option<Declaration>, Verdict> {
        let mut spec =
            ResourceSpec::read(self.resource.spec.clone()).map_err(|faults| invalid(faults, false))?;
        let mut secret_version = None;
        if let Some(secret) = &spec.secret {
            let unusable =
                |why| ConditionReason::SecretUnusable.fails(format!("spec.cloudInitSecret: {why}"));
            let Some((text, version)) = self.user_data(secret).map_err(unusable)? else { return Ok(None) };
            spec.definition["cloudInit"] = text.into();
            secret_version = version;
        }
        let size =
            spec.asked_size(accepted).filter(|_| self.resource.replicas_writer() != ReplicasWriter::Nodeherd);
        let ResourceSpec { definition, replicas, secret } = spec;
        let spec_hash = fingerprint(&self.resource.spec);
        let (uid, generation) = (self.resource.uid().into(), self.resource.generation());
        Ok(Some(Declaration {
            definition,
            size,
            link: ResourceLink { uid, generation, spec_hash, replicas, secret, secret_version },
        }))
    }

    fn user_data(&self, SecretKey { name, key }: &SecretKey) -> Result<Option<(&str, Option<u64>)>, String> {
        let secrets = match self.secrets {
            Listing::Whole(secrets) => secrets,
            Listing::Failed(failure) if failure.code == FailureCode::ClusterForbidden => {
                return Err(failure.message.clone());
            }
            _ => return Ok(None),
        };
        let place = self.secrets_namespace;
        let secret = secrets.get(name).ok_or_else(|| {
            format!("namespace {place} has no Secret `{name}` with the label {SECRET_LABEL}")
        })?;
        let bytes = secret.data.get(key).ok_or_else(|| format!("Secret `{name}` has no key `{key}`"))?;
        let text =
            str::from_utf8(bytes).map_err(|_| format!("key `{key}` of Secret `{name}` is not UTF-8 text"))?;
        Ok(Some((text, secret.version)))
    }

    fn report(&self, group: Option<&Group>, refusal: Option<&Verdict>) -> Option<Step> {
        let status = Status::wanted(self.resource, group, refusal, self.now);
        (status != Status::on(self.resource)).then_some(Step::Report(status))
    }
}

/// Whether the resource was deleted along with its CustomResourceDefinition. One whose definition was removed by force
/// comes back with the next, still marked as deleted.
pub(super) fn is_cleanup(resource: &NodeGroup, definition: Option<&ObjectMeta>) -> bool {
    definition.is_none_or(|definition| {
        definition.deletion_timestamp.is_some()
            || resource.metadata.deletion_timestamp <= definition.creation_timestamp
    })
}

/// Gives back an error that is not the resource's fault.
pub(super) fn refusal_of(error: Error, has_secret: bool) -> Result<Verdict, Error> {
    match error {
        Error::Invalid(faults) => Ok(invalid(faults, has_secret)),
        Error::LimitExceeded(why) => Ok(ConditionReason::LimitExceeded.fails(why)),
        Error::WrongPhase(why) => Ok(ConditionReason::TakeoverRefused.fails(why)),
        error => Err(error),
    }
}

fn invalid(mut faults: Faults, has_secret: bool) -> Verdict {
    for fault in &mut faults.0 {
        let is_of_secret = has_secret && fault.field == "cloudInit";
        fault.field = path_in_resource(if is_of_secret { "cloudInitSecret" } else { &fault.field });
    }
    ConditionReason::Invalid.fails(faults.to_string())
}
