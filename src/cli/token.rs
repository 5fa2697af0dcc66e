use serde_json::{Value, json};

use super::{
    client::{Client, Method},
    output::{self, Format, say, table},
};
use crate::{
    api::{NewToken, SignInLink},
    display,
    model::Token,
};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print its secret. The secret cannot be shown again.
    Create {
        /// The token's name, which events show.
        name: String,
        /// What the token may do.
        #[arg(long, value_parser = ["viewer", "scaler", "admin"])]
        role: String,
        /// Let a scaler change only this group. Can be repeated.
        #[arg(long = "group", value_name = "GROUP")]
        groups: Vec<String>,
        /// Such as 12h or 90d. Without it, the token never expires.
        #[arg(long, value_name = "DURATION", value_parser = crate::model::parse_duration)]
        expires_in: Option<std::time::Duration>,
    },
    /// List the tokens, without their secrets.
    List {
        /// The form of the output.
        #[arg(long, short, default_value = "table")]
        output: Format,
    },
    /// Delete a token, and end its sessions.
    Delete {
        /// The token's name.
        name: String,
    },
    /// Print a link that signs you in to the dashboard once.
    Link,
}

pub async fn run(client: &Client, Arguments { action }: Arguments) -> anyhow::Result<()> {
    match action {
        Action::Create { name, role, groups, expires_in } => {
            let expires_at = expires_in
                .map(|lifetime| crate::system::clock::now().checked_add(lifetime))
                .transpose()
                .map_err(|_| {
                    anyhow::anyhow!("--expires-in is too long; leave it out for a token that never expires")
                })?;
            let groups = Some(groups).filter(|groups| !groups.is_empty());
            let request = client
                .request(Method::POST, &["tokens"])
                .json(&json!({"name": name, "role": role, "groups": groups, "expiresAt": expires_at}));
            let NewToken { token, warnings, .. } = client.send(request).await?;
            warnings.iter().for_each(|warning| output::remark(format!("warning: {warning}")));
            say(token);
        }
        Action::List { output: Format::Table } => {
            let tokens: Vec<Token> = client.list("tokens", &[], usize::MAX).await?;
            let rows = tokens.into_iter().map(|token| {
                [
                    token.name,
                    token.role.to_string(),
                    display::relative(&token.created_at),
                    token.expires_at.map_or("never".into(), |at| {
                        format!(
                            "{}{}",
                            if at <= crate::system::clock::now() { "expired " } else { "" },
                            display::relative(&at)
                        )
                    }),
                    token.groups.iter().map(|group| group.as_str()).collect::<Vec<_>>().join(","),
                    token.last_used_at.as_ref().map_or("-".into(), display::relative),
                ]
            });
            table(["NAME", "ROLE", "CREATED", "EXPIRES", "ONLY GROUPS", "LAST USED"], rows);
        }
        Action::List { output } => {
            output::data(output, &client.list("tokens", &[], usize::MAX).await?, false)?
        }
        Action::Delete { name } => {
            client.send::<Value>(client.request(Method::DELETE, &["tokens", &name])).await?;
            say(format!("token {name}: deleted"));
        }
        Action::Link => {
            let link: SignInLink = client.send(client.request(Method::POST, &["sign-in-links"])).await?;
            say(format!("{}{}", client.url.as_str().trim_end_matches('/'), link.path));
        }
    }
    Ok(())
}
