//! Label selectors, as `kubectl --selector` takes them. Pure.

use std::collections::BTreeSet;

use kube::core::{Expression, Selector};

use super::values::{label_key, label_value};

/// Empty text selects everything.
pub fn parse(text: &str) -> Result<Selector, String> {
    if text.trim().is_empty() {
        return Ok(Selector::default());
    }
    let mut is_in_parentheses = false;
    let requirements = text.split(|character: char| {
        is_in_parentheses = character == '(' || (is_in_parentheses && character != ')');
        character == ',' && !is_in_parentheses
    });
    requirements.map(requirement).collect()
}

fn requirement(text: &str) -> Result<Expression, String> {
    let key = |text: &str| label_key(text.trim());
    let value = |text: &str| label_value(text.trim());
    let text = text.trim();
    if let Some((head, list)) = text.strip_suffix(')').and_then(|text| text.split_once('(')) {
        let values: BTreeSet<String> = list.split(',').map(value).collect::<Result<_, _>>()?;
        return match head.split_whitespace().collect::<Vec<&str>>()[..] {
            [name, "in"] => Ok(Expression::In(key(name)?, values)),
            [name, "notin"] => Ok(Expression::NotIn(key(name)?, values)),
            _ => Err("write a set as KEY in (A,B) or KEY notin (A,B)".to_owned()),
        };
    }
    Ok(if let Some((name, other)) = text.split_once("!=") {
        Expression::NotEqual(key(name)?, value(other)?)
    } else if let Some((name, wanted)) = text.split_once("==").or(text.split_once('=')) {
        Expression::Equal(key(name)?, value(wanted)?)
    } else if let Some(name) = text.strip_prefix('!') {
        Expression::DoesNotExist(key(name)?)
    } else {
        Expression::Exists(key(text)?)
    })
}

#[cfg(test)]
mod tests {
    use kube::core::SelectorExt;

    use super::*;

    #[test]
    fn selectors_mean_what_they_do_to_kubectl() {
        let labels = [("example.com/pool", "edge"), ("empty", "")].map(|(k, v)| (k.to_owned(), v.to_owned())).into();
        for (text, expected) in [
            ("", Some(true)),
            ("example.com/pool=edge", Some(true)),
            (" example.com/pool == edge , empty= ", Some(true)),
            ("example.com/pool=edge,zone=a", Some(false)),
            ("example.com/pool!=edge", Some(false)),
            ("zone!=a, !zone, empty", Some(true)),
            ("example.com/pool in (core, edge),zone notin(a,b)", Some(true)),
            ("zone in (a)", Some(false)),
            ("a=b,", None),
            ("a=b=c", None),
            ("a b", None),
            ("a within (b)", None),
            ("a in (b", None),
            ("a>1", None),
        ] {
            let parsed = parse(text).ok();
            assert_eq!(parsed.as_ref().map(|selector| selector.matches(&labels)), expected, "{text}");
            assert_eq!(parsed.as_ref().map(|selector| parse(&selector.to_string()).unwrap()), parsed, "{text}");
        }
    }
}
