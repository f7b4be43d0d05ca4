//! AWS credentials: those in the usual variables, or else those of the instance's role.

use std::cell::RefCell;
use std::rc::Rc;

use jiff::{SignedDuration, Timestamp};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use crate::cloud::AwsRole;
use crate::controller::cloud::{CloudError, Failure};

/// A role's next credentials are ready at least this long before the last ones expire.
const RENEW_BEFORE: SignedDuration = SignedDuration::from_mins(5);
/// Passing over one of these would mean acting as another identity than the operator chose.
const UNSUPPORTED: [&str; 4] = [
    "AWS_PROFILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
];

/// The field names are those of the metadata service.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Credentials {
    pub access_key_id: SecretString,
    pub secret_access_key: SecretString,
    pub token: Option<SecretString>,
    pub expiration: Option<Timestamp>,
}

impl Credentials {
    /// Some refusals quote the request.
    pub fn redact(&self, text: &str) -> String {
        let secrets = [&self.access_key_id, &self.secret_access_key].into_iter().chain(&self.token);
        secrets.fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), "REDACTED"))
    }
}

/// `None` if it is empty too.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

pub enum CredentialSource {
    Variables(Rc<Credentials>),
    Role { role: Box<AwsRole>, cached: RefCell<Option<Rc<Credentials>>> },
}

impl CredentialSource {
    pub fn find(role: AwsRole, variable: impl Fn(&str) -> Option<String>) -> Result<CredentialSource, String> {
        match (variable("AWS_ACCESS_KEY_ID"), variable("AWS_SECRET_ACCESS_KEY")) {
            (Some(id), Some(key)) => Ok(CredentialSource::Variables(Rc::new(Credentials {
                access_key_id: id.into(),
                secret_access_key: key.into(),
                token: variable("AWS_SESSION_TOKEN").map(SecretString::from),
                expiration: None,
            }))),
            (None, None) => match UNSUPPORTED.iter().find(|name| variable(name).is_some()) {
                Some(name) => Err(format!(
                    "the controller cannot use {name}; unset it to use the instance's role, or set AWS_ACCESS_KEY_ID and \
                     AWS_SECRET_ACCESS_KEY"
                )),
                None => Ok(CredentialSource::Role { role: Box::new(role), cached: RefCell::default() }),
            },
            _ => Err("set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or neither".to_owned()),
        }
    }

    pub async fn get(&self) -> Result<Rc<Credentials>, CloudError> {
        let (role, cached) = match self {
            CredentialSource::Variables(credentials) => return Ok(credentials.clone()),
            CredentialSource::Role { role, cached } => (role, cached),
        };
        let lasts =
            |it: &Rc<Credentials>| it.expiration.is_some_and(|end| Timestamp::now().duration_until(end) > RENEW_BEFORE);
        if let Some(credentials) = cached.borrow().clone().filter(lasts) {
            return Ok(credentials);
        }
        let failure = |why: String| {
            let message = format!("no credentials: {why}. Give this instance an IAM role, or set AWS_ACCESS_KEY_ID");
            CloudError::new(Failure::Credentials, message)
        };
        let fetched = role.credentials().await.map_err(|error| failure(error.to_string()))?;
        let credentials: Rc<Credentials> = Rc::new(fetched.ok_or_else(|| failure("it has no role".to_owned()))?);
        cached.replace(Some(credentials.clone()));
        Ok(credentials)
    }

    /// Call this when the cloud has rejected them.
    pub fn forget(&self) {
        if let CredentialSource::Role { cached, .. } = self {
            cached.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_win_over_the_role_and_none_is_passed_over() {
        for (set, expected) in [
            (&[][..], Ok(false)),
            (&["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_PROFILE"], Ok(true)),
            (&["AWS_ACCESS_KEY_ID"], Err("AWS_SECRET_ACCESS_KEY")),
            (&["AWS_PROFILE"], Err("AWS_PROFILE")),
        ] {
            let found = CredentialSource::find(AwsRole::new(None), |name| set.contains(&name).then(|| "x".to_owned()));
            match (found, expected) {
                (Ok(source), Ok(expected)) => assert_eq!(matches!(source, CredentialSource::Variables(_)), expected),
                (Err(why), Err(fact)) => assert!(why.contains(fact), "{why}"),
                _ => panic!("{set:?}"),
            }
        }
    }
}
