//! Signature Version 4, for a form that is posted to `/`. Pure.

use jiff::Timestamp;
use ring::hmac;
use secrecy::ExposeSecret;

use super::credentials::Credentials;
use crate::base::digest::{hex, sha256_hex};
use crate::base::text::join;

const ALGORITHM: &str = "AWS4-HMAC-SHA256";

pub struct Scope<'a> {
    pub region: &'a str,
    pub service: &'a str,
    pub time: Timestamp,
}

fn keyed_hash(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}

/// The request's headers, the last of which signs the others and the body.
pub fn headers(credentials: &Credentials, scope: &Scope<'_>, host: &str, body: &str) -> Vec<(&'static str, String)> {
    let (date, time) = (scope.time.strftime("%Y%m%d").to_string(), scope.time.strftime("%Y%m%dT%H%M%SZ").to_string());
    // In the order of their names.
    let mut headers = vec![
        ("content-type", "application/x-www-form-urlencoded".to_owned()),
        ("host", host.to_owned()),
        ("x-amz-date", time.clone()),
    ];
    headers.extend(credentials.token.iter().map(|token| ("x-amz-security-token", token.expose_secret().to_owned())));
    let names = join(headers.iter().map(|(name, _)| name), ";");
    let lines = String::from_iter(headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    let request = format!("POST\n/\n\n{lines}\n{names}\n{}", sha256_hex(body.as_bytes()));

    let path = [date.as_str(), scope.region, scope.service, "aws4_request"];
    let secret = format!("AWS4{}", credentials.secret_access_key.expose_secret()).into_bytes();
    let key = path.iter().fold(secret, |key, part| keyed_hash(&key, part));
    let path = path.join("/");
    let signature = hex(&keyed_hash(&key, &format!("{ALGORITHM}\n{time}\n{path}\n{}", sha256_hex(request.as_bytes()))));
    let id = credentials.access_key_id.expose_secret();
    headers.push((
        "authorization",
        format!("{ALGORITHM} Credential={id}/{path}, SignedHeaders={names}, Signature={signature}"),
    ));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The case `post-x-www-form-urlencoded` of AWS's test suite, with its example credentials.
    #[test]
    fn it_agrees_with_the_published_example() {
        let credentials = Credentials {
            access_key_id: "AKIDEXAMPLE".into(),
            secret_access_key: "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into(),
            token: None,
            expiration: None,
        };
        let scope = Scope { region: "us-east-1", service: "service", time: "2015-08-30T12:36:00Z".parse().unwrap() };
        assert_eq!(
            headers(&credentials, &scope, "example.amazonaws.com", "Param1=value1").pop().unwrap().1,
            "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
             SignedHeaders=content-type;host;x-amz-date, \
             Signature=ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a"
        );
    }
}
