//! From a token's claims to a person and a role. No I/O.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::model::{Person, Role, clip, one_line};

const MAX_NAME_BYTES: usize = 200;

#[derive(Clone)]
pub(crate) struct Rules {
    pub roles_claim: String,
    pub roles: BTreeMap<String, Role>,
    pub name_claim: Option<String>,
}

/// A claim's own name can have dots, as a URL does.
fn claim<'a>(claims: &'a Value, path: &str) -> &'a Value {
    claims.get(path).unwrap_or_else(|| path.split('.').fold(claims, |within, key| &within[key]))
}

impl Rules {
    /// None if the claim is missing.
    pub fn memberships<'a>(&self, claims: &'a Value) -> Option<Vec<&'a str>> {
        match claim(claims, &self.roles_claim) {
            Value::String(only) => Some(vec![only]),
            Value::Array(all) => Some(all.iter().filter_map(Value::as_str).collect()),
            Value::Object(all) => Some(all.keys().map(String::as_str).collect()),
            _ => None,
        }
    }

    pub fn person(&self, claims: &Value) -> Person {
        let text = |name: &str| claim(claims, name).as_str().filter(|text| !text.is_empty());
        let email = || text("email").filter(|_| claims["email_verified"] != false);
        let name = self.name_claim.as_deref().map_or_else(|| email().or(text("preferred_username")), text);
        let issuer = text("iss").unwrap_or_default();
        let subject = text("sub").unwrap_or_default();
        let memberships =
            self.memberships(claims).into_iter().flatten().filter(|it| self.roles.contains_key(*it));
        Person {
            name: clip(&one_line(name.unwrap_or(subject)), MAX_NAME_BYTES),
            issuer: issuer.into(),
            subject: subject.into(),
            memberships: memberships.map(Into::into).collect(),
        }
    }

    pub fn role(&self, person: &Person) -> Option<Role> {
        person.memberships.iter().filter_map(|value| self.roles.get(value)).copied().max()
    }

    pub fn why_no_role(&self, claims: &Value) -> String {
        let name = self.person(claims).name;
        let claim = &self.roles_claim;
        match self.memberships(claims) {
            Some(values) => format!(
                "{name} has no role, because `oidc.roles` names no value of their claim `{claim}`: [{}]",
                clip(&one_line(&values.join(", ")), 500)
            ),
            None => format!(
                "{name} has no role, because the provider sent no claim `{claim}`; check `oidc.roles_claim` and `oidc.scopes`"
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rules(roles_claim: &str) -> Rules {
        let roles = [("team".into(), Role::Admin), ("all".into(), Role::Viewer)].into();
        Rules { roles_claim: roles_claim.into(), roles, name_claim: None }
    }

    #[test]
    fn each_shape_of_claim_gives_the_highest_role_and_no_other() {
        for (claim, claims, role) in [
            ("groups", json!({"groups": ["all", 7, "team"]}), Some(Role::Admin)),
            ("groups", json!({"groups": "all"}), Some(Role::Viewer)),
            ("realm_access.roles", json!({"realm_access": {"roles": ["team"]}}), Some(Role::Admin)),
            (
                "https://example.com/roles",
                json!({"https://example.com/roles": {"all": {}}}),
                Some(Role::Viewer),
            ),
            ("groups", json!({"groups": ["Team", "team-b", "admin"]}), None),
            ("groups", json!({"groups": "guests,team"}), None),
            ("groups", json!({"roles": ["team"]}), None),
        ] {
            assert_eq!(rules(claim).role(&rules(claim).person(&claims)), role, "{claims}");
        }
    }

    #[test]
    fn an_unverified_address_names_nobody() {
        let name = |claims: Value| rules("groups").person(&claims).name;
        assert_eq!(
            name(json!({"sub": "1", "email": "a@example.com", "preferred_username": "a"})),
            "a@example.com"
        );
        assert_eq!(name(json!({"sub": "1", "email": "a@example.com", "email_verified": false})), "1");
    }
}
