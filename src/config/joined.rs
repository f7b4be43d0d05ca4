//! The lines that `join` adds to the config file, and `leave` takes out. Pure.

use std::ffi::OsStr;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::file::Keys;
use super::settings::{add_settings, config_key};

const BEGIN: &str = "# Start of the settings from \"kube-node-agent join\", which \"leave\" takes out.";
const END: &str = "# End of the settings from \"kube-node-agent join\".";

/// The settings on the command line. Paths are made absolute, since the service has another working directory.
pub fn keys_of(flags: &ArgMatches) -> Result<Keys, String> {
    let mut keys = Keys::new();
    for arg in add_settings(Command::new("join")).get_arguments() {
        let (id, Some(flag)) = (arg.get_id().as_str(), arg.get_long()) else { continue };
        if flags.value_source(id) != Some(ValueSource::CommandLine) {
            continue;
        }
        let values: Option<Vec<String>> = flags.get_raw(id).into_iter().flatten().map(|raw| text(arg, raw)).collect();
        let mut values = values.ok_or_else(|| format!("--{flag} is not UTF-8, which the config file needs"))?;
        let value = if matches!(arg.get_action(), ArgAction::Append) { Some(values.join(",")) } else { values.pop() };
        keys.extend(value.map(|value| (config_key(flag), value)));
    }
    Ok(keys)
}

fn text(arg: &Arg, raw: &OsStr) -> Option<String> {
    let is_path = arg.get_value_names().into_iter().flatten().any(|name| *name == "FILE" || *name == "DIR");
    let is_keyword = arg.get_long() == Some("cni-conf-dir") && raw.eq_ignore_ascii_case("none");
    if is_path && !is_keyword {
        std::path::absolute(raw).ok()?.to_str().map(str::to_owned)
    } else {
        raw.to_str().map(str::to_owned)
    }
}

/// `file` with `keys` at its end.
pub fn with_block(file: &str, keys: &Keys) -> Result<String, String> {
    let lines = serde_saphyr::to_string(keys).map_err(|error| error.to_string())?;
    let separator = if file.is_empty() || file.ends_with('\n') { "" } else { "\n" };
    Ok(format!("{file}{separator}{BEGIN}\n{lines}{END}\n"))
}

/// The file without the block, and the lines that were in it. `None` unless both of its markers are there.
pub fn without_block(file: &str) -> Option<(String, Vec<&str>)> {
    let lines: Vec<&str> = file.split_inclusive('\n').collect();
    let is = |marker: &'static str| move |line: &&str| line.trim_start_matches('\u{feff}').trim() == marker;
    let begin = lines.iter().position(is(BEGIN))?;
    let end = begin + lines[begin..].iter().position(is(END))?;
    let rest = lines[..begin].concat() + &lines[end + 1..].concat();
    Some((rest, lines[begin + 1..end].iter().map(|line| line.trim_end()).collect()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::tests::parse;

    fn keys(words: &[&str]) -> Keys {
        keys_of(&add_settings(Command::new("join").no_binary_name(true)).get_matches_from(words)).unwrap()
    }

    #[test]
    fn flags_become_keys_that_mean_the_same() {
        let words = [
            "--mode=kubelet",
            "--hostname-override=a",
            "--node-name=1e3",
            "--register",
            "--cluster-cidr=10.244.0.0/16",
            "--cni-conf-dir=none",
            "--interface=!docker0",
            "--interface=*, 123",
            "--node-labels=a=1.10",
            "--provider-id=metal://{nodeName}#1",
            "--state-dir=state\nmode: standalone",
        ];
        let config = parse(&with_block("", &keys(&words)).unwrap()).unwrap();
        let flags = add_settings(Command::new("run").no_binary_name(true)).get_matches_from(words);
        let host = crate::config::HostSettings::load(Some("/dev/null".as_ref()), &flags).unwrap();
        let mut expected = host.config(&Default::default()).unwrap();
        expected.state_dir = std::path::absolute(&expected.state_dir).unwrap();
        expected.kubeconfig = std::path::absolute(&expected.kubeconfig).unwrap();
        assert_eq!(format!("{config:?}"), format!("{expected:?}"));
    }

    #[test]
    fn taking_the_block_out_leaves_what_others_wrote() {
        let keys = keys(&["--mode=standalone"]);
        for before in ["", "# a comment\n", "\u{feff}mtu: 1400\r\n"] {
            let file = with_block(before, &keys).unwrap() + "nodeName: a\n";
            assert_eq!(without_block(&file), Some((format!("{before}nodeName: a\n"), vec!["mode: standalone"])));
            assert_eq!(without_block(&file.replace('\n', "\r\n")).unwrap().1, ["mode: standalone"]);
            assert_eq!(without_block(&file.replace(END, "")), None);
        }
        assert_eq!(parse(&with_block("nodeName: a", &keys).unwrap()).unwrap().node.name.unwrap(), "a");
    }
}
