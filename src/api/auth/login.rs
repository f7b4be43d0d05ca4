//! Which of a user's ways to log in counts, and whether it can be sent. Pure.

use http::HeaderValue;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;

use crate::base::text::excerpt;

/// `http` panics on a request with tens of thousands of headers.
const MAX_IMPERSONATED: usize = 1000;

pub fn has_static_credentials(user: &AuthInfo) -> bool {
    user.token.is_some() || user.client_certificate_data.is_some() || user.username.is_some()
}

/// Turns an `oidc` auth-provider into its token, and drops the exec plugin of a user who has static credentials.
/// Files must have been inlined.
pub fn choose_method(user: &mut AuthInfo) -> Result<(), String> {
    if let Some(mut provider) = user.auth_provider.take() {
        let remedy = "use an exec plugin in its place";
        if provider.name != "oidc" {
            return Err(format!("its auth-provider {} is not in kubectl any more; {remedy}", excerpt(&provider.name)));
        }
        let token = provider.config.remove("id-token");
        let token = token.ok_or_else(|| format!("its oidc auth-provider has no id-token to send; {remedy}"))?;
        user.token.get_or_insert(token.into());
    }
    user.token = user.token.take().map(|token| token.expose_secret().trim_ascii().into());
    if has_static_credentials(user) {
        user.exec = None;
    }
    Ok(())
}

/// Refuses what would make kube panic as it builds a request's headers.
pub fn check_headers(user: &AuthInfo) -> Result<(), String> {
    if user.token.as_ref().is_some_and(|token| HeaderValue::from_str(token.expose_secret()).is_err()) {
        return Err("its token holds a line break or another control character; put it on one line".to_owned());
    }
    let extras = user.impersonate_user_extra.iter().flatten().flat_map(|(_, values)| values);
    if extras.chain(user.impersonate_groups.iter().flatten()).count() > MAX_IMPERSONATED {
        return Err(format!("it has over {MAX_IMPERSONATED} values under as-groups and as-user-extra; remove some"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn settled(user: Value) -> Result<Value, String> {
        let mut user: AuthInfo = serde_json::from_value(user).unwrap();
        choose_method(&mut user)?;
        check_headers(&user)?;
        Ok(json!(user))
    }

    #[test]
    fn static_credentials_come_before_a_plugin() {
        let exec = json!({"command": "plugin", "provideClusterInfo": false});
        for (user, expected) in [
            (json!({"exec": exec}), json!({"exec": exec})),
            (json!({"exec": exec, "token": "a\n"}), json!({"token": "a"})),
            (json!({"exec": exec, "client-certificate-data": "a"}), json!({"client-certificate-data": "a"})),
            (json!({"auth-provider": {"name": "oidc", "config": {"id-token": "a"}}}), json!({"token": "a"})),
        ] {
            assert_eq!(settled(user), Ok(expected));
        }
    }

    #[test]
    fn what_cannot_be_sent_is_refused_and_never_quoted() {
        let extras: serde_json::Map<_, _> = (0..40_000).map(|n| (n.to_string(), json!(["a"]))).collect();
        for (user, expected) in [
            (json!({"auth-provider": {"name": "gcp", "config": {"cmd-path": "secret"}}}), "not in kubectl any more"),
            (json!({"auth-provider": {"name": "oidc", "config": {"refresh-token": "secret"}}}), "no id-token"),
            (json!({"token": "secret\nsecret"}), "line break"),
            (json!({"as": "a", "as-user-extra": extras}), "over 1000"),
        ] {
            let message = settled(user).unwrap_err();
            assert!(message.contains(expected) && !message.contains("secret"), "{message}");
        }
    }
}
