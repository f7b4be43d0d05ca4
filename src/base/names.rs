//! The syntax of Kubernetes names, from apimachinery's `pkg/util/validation`.

fn is_word(text: &str, edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(edge)
        && bytes.last().is_some_and(edge)
        && bytes.iter().all(|byte| edge(byte) || inner.contains(byte))
}

pub fn is_dns_subdomain(text: &str) -> bool {
    let lower = |byte: &u8| byte.is_ascii_lowercase() || byte.is_ascii_digit();
    text.len() <= 253 && text.split('.').all(|label| is_word(label, lower, b"-"))
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_."))
}

pub fn is_label_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_dns_subdomain) && !name.is_empty() && is_label_value(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_upstream_syntax() {
        for (text, subdomain, key, value) in [
            ("a", true, true, true),
            ("", false, false, true),
            ("A_b", false, true, true),
            ("a..b", false, true, true),
            ("-a", false, false, false),
            ("example.com/a", false, true, false),
            ("Example.com/a", false, false, false),
            ("a/b/c", false, false, false),
            (&"a".repeat(64), true, false, false),
        ] {
            assert_eq!((is_dns_subdomain(text), is_label_key(text), is_label_value(text)), (subdomain, key, value));
        }
    }
}
