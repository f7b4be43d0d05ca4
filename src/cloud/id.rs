//! IDs, which services and their stand-ins spell as numbers or as strings.

use std::num::NonZeroU64;

use serde::{Deserialize, Deserializer};

use super::error::BadValue;

#[derive(Deserialize)]
#[serde(untagged)]
enum NumberOrText {
    Number(u64),
    Text(String),
}

/// For `deserialize_with`.
pub fn as_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match NumberOrText::deserialize(deserializer)? {
        NumberOrText::Number(number) => number.to_string(),
        NumberOrText::Text(text) => text,
    })
}

/// For a cloud whose controller parses the providerID as a number.
pub fn number(id: &str, field: &str) -> Result<NonZeroU64, BadValue> {
    id.parse().map_err(|_| BadValue::new(field, "a number above 0"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cloud::reply::Reply;

    #[derive(Deserialize)]
    struct Document {
        #[serde(deserialize_with = "as_text")]
        id: String,
    }

    #[test]
    fn a_number_may_be_quoted() {
        for (spelling, expected) in [
            ("42", Some(42)),
            (r#""42""#, Some(42)),
            ("18446744073709551615", Some(u64::MAX)),
            ("0", None),
            ("-1", None),
            ("4.2", None),
            ("null", None),
            (r#""""#, None),
            (r#""42/x""#, None),
        ] {
            let reply = Reply::of(&format!(r#"{{"id": {spelling}}}"#));
            for parsed in [reply.json::<Document>(), reply.yaml()] {
                let id = parsed.ok().and_then(|document| number(&document.id, "id").ok());
                assert_eq!(id.map(NonZeroU64::get), expected, "{spelling}");
            }
        }
    }
}
