//! What a metadata service answered, and how it is parsed. Pure.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::Error;
use crate::base::yaml;

/// The body of a 200, without the white space around it. It has no `Debug`, to keep it out of logs.
pub struct Reply {
    url: String,
    pub text: String,
}

impl Reply {
    pub fn new(url: String, body: &[u8]) -> Result<Reply, Error> {
        let Ok(text) = std::str::from_utf8(body) else {
            return Err(Error::Malformed { url, fault: "is not text".into() });
        };
        let reply = Reply { url, text: text.trim().to_owned() };
        // Judged by the body, since services are careless with Content-Type.
        if reply.text.starts_with('<') { Err(reply.malformed("is a web page")) } else { Ok(reply) }
    }

    #[cfg(test)]
    pub fn of(text: &str) -> Reply {
        Reply { url: String::new(), text: text.to_owned() }
    }

    /// A field that is null counts as absent, since services spell "none" both ways.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let parsed = serde_json::from_str(&self.text).and_then(|mut document| {
            remove_null_fields(&mut document);
            serde_json::from_value(document)
        });
        parsed.map_err(|error| self.malformed(&parse_fault("JSON", &error.to_string())))
    }

    pub fn yaml<T: DeserializeOwned>(&self) -> Result<T, Error> {
        yaml::parse(self.text.as_bytes()).map_err(|error| self.malformed(&parse_fault("YAML", &error)))
    }

    pub fn malformed(&self, fault: &str) -> Error {
        Error::Malformed { url: self.url.clone(), fault: fault.to_owned() }
    }
}

fn remove_null_fields(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(remove_null_fields),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_null_fields);
        }
        _ => {}
    }
}

/// A parser's message may quote the document. Only the name of a missing field is kept, as it comes from our types.
pub fn parse_fault(format: &str, message: &str) -> String {
    match message.strip_prefix("missing field `").and_then(|rest| rest.split_once('`')) {
        Some((field, _)) => format!("lacks the field {field}"),
        None => format!("is not the expected {format}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn errors_quote_nothing_of_a_reply() {
        #[derive(Debug, serde::Deserialize)]
        struct Document {
            #[serde(rename = "id")]
            _id: u64,
        }
        for (body, fault) in [(r#"{"id":"secret"}"#, "is not the expected"), (r#"{"secret":1}"#, "lacks the field id")]
        {
            let reply = Reply::new("url".into(), body.as_bytes()).unwrap();
            for error in [reply.json::<Document>().unwrap_err(), reply.yaml::<Document>().unwrap_err()] {
                assert!(error.to_string().contains(fault) && !error.to_string().contains("secret"), "{error}");
            }
        }
    }
}
