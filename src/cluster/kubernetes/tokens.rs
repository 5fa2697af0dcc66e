//! Bootstrap tokens, one for each VM.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams},
};

use super::{failure, if_found, status_code};
use crate::{
    cluster::Result,
    model::{JoinMethod, JoinToken, VmName},
};

/// Tells our token from another that has the same six-character id.
const VM_LABEL: &str = "nodeherd.io/vm";

fn secrets(client: &Client) -> Api<Secret> {
    Api::namespaced(client.clone(), "kube-system")
}

fn secret_name(token: &JoinToken) -> String {
    format!("bootstrap-token-{}", token.id)
}

async fn exists(client: &Client, vm: &VmName, token: &JoinToken) -> Result<bool> {
    let secret = secrets(client).get_metadata_opt(&secret_name(token)).await.map_err(failure)?;
    Ok(secret.is_some_and(|secret| secret.labels().get(VM_LABEL).is_some_and(|owner| owner == vm.as_str())))
}

pub async fn create(
    client: &Client,
    method: JoinMethod,
    vm: &VmName,
    token: &JoinToken,
    expires_at: Timestamp,
) -> Result<()> {
    let data = [
        ("description", format!("Lets nodeherd's VM {vm} join")),
        ("token-id", token.id.clone()),
        ("token-secret", token.secret.clone()),
        ("expiration", format!("{expires_at:.0}")),
        ("usage-bootstrap-authentication", "true".into()),
        ("usage-bootstrap-signing", "true".into()),
        ("auth-extra-groups", method.token_group()),
    ];
    let secret = Secret {
        metadata: ObjectMeta {
            name: Some(secret_name(token)),
            labels: Some([(VM_LABEL.into(), vm.to_string())].into()),
            ..ObjectMeta::default()
        },
        type_: Some("bootstrap.kubernetes.io/token".into()),
        string_data: Some(data.map(|(key, value)| (key.to_owned(), value)).into()),
        ..Secret::default()
    };
    match secrets(client).create(&PostParams::default(), &secret).await {
        Err(error) if status_code(&error) == Some(409) && exists(client, vm, token).await? => Ok(()),
        created => created.map(drop).map_err(failure),
    }
}

pub async fn delete(client: &Client, vm: &VmName, token: &JoinToken) -> Result<()> {
    if exists(client, vm, token).await? {
        if_found(secrets(client).delete(&secret_name(token), &DeleteParams::default()).await)?;
    }
    Ok(())
}
