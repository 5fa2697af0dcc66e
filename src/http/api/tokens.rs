//! Tokens and sign-in links.

use actix_web::{
    HttpResponse, delete, get, post,
    web::{Data, Json, Path},
};
use utoipa::ToSchema;
use utoipa_actix_web::service_config::ServiceConfig;

use super::extract::{PageQuery, Read, Write, WriteQuery};
use crate::{
    api::{List, NewToken, SignInLink},
    http::Site,
    model::{FaultType, GroupName, Role, Token, check_name},
    service::Result,
};

pub fn routes(config: &mut ServiceConfig) {
    config.service(list_tokens).service(create_token).service(delete_token).service(create_sign_in_link);
}

#[derive(ToSchema)]
#[schema(rename_all = "camelCase")]
struct TokenRequest {
    name: String,
    role: Role,
    /// The groups that a scaler may change. Without it, all. An empty list is refused.
    groups: Option<Vec<GroupName>>,
    /// Without it, never.
    expires_at: Option<jiff::Timestamp>,
}

/// List tokens (admin)
#[utoipa::path(tag = "access", params(PageQuery), responses((status = 200, description = "By name", body = List<Token>)))]
#[get("/tokens")]
async fn list_tokens(site: Data<Site>, read: Read<PageQuery>) -> Result<Json<List<Token>>> {
    Ok(Json(List::of(site.service.tokens(&read.caller, &read.query.paging()?).await?, |token| token)))
}

/// Create a token (admin)
#[utoipa::path(tag = "access", params(WriteQuery), request_body = TokenRequest,
    responses((status = 201, description = "Created", body = NewToken)))]
#[post("/tokens")]
async fn create_token(site: Data<Site>, write: Write) -> Result<HttpResponse> {
    let body = write.fields(|fields| {
        let (name, role) = (fields.required("name"), fields.required("role"));
        let (is_limited, mut entries) = (fields.has("groups"), 0);
        let groups = fields.list("groups", |faults, path, value| {
            entries += 1;
            let group: GroupName = faults.read(path, value)?;
            faults.check(path, check_name(group.as_str())).map(|()| group)
        });
        if is_limited && entries == 0 && role == Some(Role::Scaler) {
            fields.fault(
                "groups",
                FaultType::Required,
                "needs at least one entry; for all groups leave it out, as this release's CLI does",
            );
        }
        let expires_at = fields.optional("expiresAt");
        Some(TokenRequest { name: name?, role: role?, groups: Some(groups), expires_at })
    })?;
    let token = Token {
        groups: body.groups.unwrap_or_default(),
        expires_at: body.expires_at,
        ..Token::new(body.name, body.role, crate::system::clock::now())
    };
    let warnings = site.service.token_warnings(&token).await?;
    let (details, token) = site.service.create_token(&write.request, token).await?;
    Ok(HttpResponse::Created().json(NewToken { details, token, warnings }))
}

/// Delete a token, and end its sessions (admin)
#[utoipa::path(tag = "access", params(WriteQuery), responses((status = 200, description = "Deleted", body = Token)))]
#[delete("/tokens/{name}")]
async fn delete_token(site: Data<Site>, name: Path<String>, write: Write) -> Result<Json<Token>> {
    Ok(Json(site.service.delete_token(&write.request, &name).await?))
}

/// Make a link that signs the caller in to the dashboard
#[utoipa::path(tag = "access", responses((status = 201, description = "Created", body = SignInLink)))]
#[post("/sign-in-links")]
async fn create_sign_in_link(site: Data<Site>, read: Read) -> Result<HttpResponse> {
    Ok(HttpResponse::Created()
        .json(SignInLink { path: format!("/sign-in?code={}", site.service.new_sign_in_code(&read.caller)?) }))
}
