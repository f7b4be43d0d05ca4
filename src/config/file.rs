//! The config file. Each key goes through its flag's parser, so the two cannot disagree.

use std::collections::{BTreeMap, BTreeSet};
use std::error::Error;
use std::path::Path;
use std::{fmt, io};

use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, FromArgMatches};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::settings::{Settings, add_settings, config_key};
use super::{SIZE_LIMIT, pod_ranges};
use crate::base::text::excerpt;
use crate::base::yaml;

/// Settings as the file spells them, by their keys. A list has commas.
pub type Keys = BTreeMap<String, String>;

/// The file's settings with the flags over them, and the keys that either has. Only a file that was named must exist.
/// Blocks.
pub fn load(file: Option<&Path>, default: &str, given: &ArgMatches) -> Result<(Settings, BTreeSet<String>), String> {
    let path = file.unwrap_or(Path::new(default));
    let bytes = match yaml::read_limited(path, SIZE_LIMIT) {
        Err(error) if file.is_none() && error.kind() == io::ErrorKind::NotFound => Vec::new(),
        read => read.map_err(|error| format!("cannot read {}: {error}; check --config", path.display()))?,
    };
    let (mut settings, keys) = parse(&bytes).map_err(|error| format!("{}: {error}", path.display()))?;
    settings.update_from_arg_matches(given).map_err(|error| error.to_string())?;
    let mut named = BTreeSet::from_iter(keys.into_keys());
    for arg in flags().get_arguments() {
        if given.value_source(arg.get_id().as_str()) == Some(ValueSource::CommandLine) {
            named.extend(arg.get_long().map(config_key));
        }
    }
    Ok((settings, named))
}

/// A file's settings, and its keys. An alias counts as the key that it stands for.
pub fn parse(bytes: &[u8]) -> Result<(Settings, Keys), String> {
    parse_except(bytes, None)
}

/// As [`parse`], for a file that may also have a key that is no flag.
pub fn parse_except(bytes: &[u8], other: Option<&str>) -> Result<(Settings, Keys), String> {
    let (mut settings, mut keys) = (Settings::default(), Keys::new());
    let mut command = flags();
    for Entry { line, key, flag, values } in yaml::parse::<Option<Entries>>(bytes)?.map_or(Vec::new(), |all| all.0) {
        if other == Some(&key) {
            continue;
        }
        let flag = flag.ok_or_else(|| format!("line {line}: unknown key {}; {}", excerpt(&key), hint(&key)))?;
        if keys.insert(config_key(&flag), values.join(",")).is_some() {
            return Err(format!("line {line}: {key} is set twice; remove one"));
        }
        set(&mut command, &mut settings, &flag, &values).map_err(|why| format!("line {line}: {key}: {why}"))?;
    }
    Ok((settings, keys))
}

/// Adds to `settings` as if a file had these keys.
pub fn apply(settings: &mut Settings, keys: &Keys) -> Result<(), String> {
    let mut command = flags();
    for (key, value) in keys {
        let flag = command.get_arguments().filter_map(Arg::get_long).find(|flag| config_key(flag) == *key);
        let flag = flag.map(str::to_owned).ok_or_else(|| format!("unknown key {}", excerpt(key)))?;
        set(&mut command, settings, &flag, std::slice::from_ref(value)).map_err(|why| format!("{key}: {why}"))?;
    }
    Ok(())
}

fn set(command: &mut Command, settings: &mut Settings, flag: &str, values: &[String]) -> Result<(), String> {
    command
        .try_get_matches_from_mut(values.iter().map(|value| format!("--{flag}={value}")))
        .and_then(|matches| settings.update_from_arg_matches(&matches))
        .map_err(|error| explain(&error))
}

pub fn keys_in(bytes: &[u8]) -> Result<Keys, String> {
    Ok(parse(bytes)?.1)
}

fn flags() -> Command {
    add_settings(Command::new("config").no_binary_name(true).disable_help_flag(true))
}

fn keys(arg: &Arg) -> impl Iterator<Item = String> {
    arg.get_long_and_visible_aliases().into_iter().flatten().map(config_key)
}

fn hint(key: &str) -> String {
    let words: String = key.chars().filter(char::is_ascii_alphanumeric).collect();
    match flags().get_arguments().flat_map(keys).find(|known| known.eq_ignore_ascii_case(&words)) {
        Some(known) => format!("write it as {known}"),
        None if words.eq_ignore_ascii_case(pod_ranges::KEY) => "only the cluster's settings have podRanges".to_owned(),
        None => "kube-node-agent.yaml(5) lists the keys".to_owned(),
    }
}

fn explain(error: &clap::Error) -> String {
    let context = |kind| error.get(kind).map(ToString::to_string).unwrap_or_default();
    let (value, choices) = (excerpt(&context(ContextKind::InvalidValue)), context(ContextKind::ValidValue));
    match (error.source(), error.kind()) {
        (Some(cause), _) => cause.to_string(),
        (None, ErrorKind::InvalidValue) if !choices.is_empty() => format!("{value} is not one of {choices}"),
        (None, _) => format!("{value} is not a valid value"),
    }
}

struct Entry {
    line: u64,
    key: String,
    flag: Option<String>,
    values: Vec<String>,
}

struct Entries(Vec<Entry>);

impl<'de> Deserialize<'de> for Entries {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Entries, D::Error> {
        deserializer.deserialize_map(Entries(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Entries {
    type Value = Entries;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("lines of the form `key: value`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Entries, A::Error> {
        let command = flags();
        while let Some(key) = map.next_key::<Spanned<String>>()? {
            let arg = command.get_arguments().find(|arg| keys(arg).any(|known| known == key.value));
            // Scalars are read as text, so that a label value such as 1.10 keeps its spelling.
            let values = match arg.map(Arg::get_action) {
                Some(ArgAction::Append) => map.next_value::<Option<Items>>()?.map_or(Vec::new(), |items| items.0),
                Some(_) => Vec::from_iter(map.next_value::<Option<String>>()?),
                None => map.next_value::<serde::de::IgnoredAny>().map(|_| Vec::new())?,
            };
            let flag = arg.and_then(Arg::get_long).map(str::to_owned);
            self.0.push(Entry { line: key.referenced.line(), key: key.value, flag, values });
        }
        Ok(self)
    }
}

/// A list, written as comma-separated text, as a sequence or, for labels, as a mapping.
#[derive(serde::Serialize)]
pub struct Items(pub Vec<String>);

impl<'de> Deserialize<'de> for Items {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Items, D::Error> {
        deserializer.deserialize_any(Items(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Items {
    type Value = Items;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a list, or text with commas")
    }

    fn visit_str<E>(self, text: &str) -> Result<Items, E> {
        Ok(Items(vec![text.to_owned()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Items, E> {
        Ok(Items(vec![number.to_string()]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Items, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Items)
    }

    fn visit_map<A: MapAccess<'de>>(self, pairs: A) -> Result<Items, A::Error> {
        let pairs = BTreeMap::<String, Option<String>>::deserialize(MapAccessDeserializer::new(pairs))?;
        Ok(Items(pairs.into_iter().map(|(key, value)| format!("{key}={}", value.unwrap_or_default())).collect()))
    }
}
