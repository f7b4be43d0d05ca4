//! What a runtime asks for, from its environment variables and the configuration. Pure.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;

use super::error::{Code, Error};
use crate::base::ip::Family;
use crate::base::text::{excerpt, join};
use crate::cni::conf::Settings;
use crate::cni::host_ports::HostPort;
use crate::cni::leases::Attachment;
use crate::network::least_mtu;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Version {
    V030,
    V031,
    V040,
    V100,
    V110,
}

impl Version {
    pub const ALL: [Version; 5] = [Version::V030, Version::V031, Version::V040, Version::V100, Version::V110];
    pub const LATEST: Version = Version::V110;

    pub fn name(self) -> &'static str {
        match self {
            Version::V030 => "0.3.0",
            Version::V031 => "0.3.1",
            Version::V040 => "0.4.0",
            Version::V100 => "1.0.0",
            Version::V110 => "1.1.0",
        }
    }
}

#[derive(Debug)]
pub enum Command {
    Add {
        attachment: Attachment,
        namespace: PathBuf,
    },
    /// The namespace may have gone.
    Delete {
        attachment: Attachment,
        namespace: Option<PathBuf>,
    },
    Check {
        attachment: Attachment,
        namespace: PathBuf,
    },
    Status,
    CollectGarbage,
}

#[derive(Debug)]
pub struct Call {
    pub command: Command,
    pub version: Version,
    /// Each command reads only the parts that it needs, so that a pod can be deleted whatever is wrong with the rest.
    pub config: Value,
    /// `CNI_PATH`.
    pub plugin_directories: Vec<PathBuf>,
}

impl Call {
    pub fn parse(variable: impl Fn(&str) -> Option<String>, config: Value) -> Result<Call, Error> {
        let optional = |name: &str| variable(name).filter(|value| !value.is_empty());
        let required = |name: &str, is_valid: fn(&str) -> bool| match optional(name) {
            Some(value) if is_valid(&value) => Ok(value),
            Some(value) => Err(Code::InvalidVariable.with(format!("{name} has the invalid value {}", excerpt(&value)))),
            None => Err(Code::InvalidVariable.with(format!("{name} is not set"))),
        };
        let attachment = || -> Result<Attachment, Error> {
            let container_id = required("CNI_CONTAINERID", is_identifier)?;
            Ok(Attachment { container_id, interface: required("CNI_IFNAME", is_interface_name)? })
        };
        let namespace = || required("CNI_NETNS", |_| true).map(PathBuf::from);

        let word = required("CNI_COMMAND", |_| true)?;
        let (command, since) = match word.as_str() {
            "ADD" => (Command::Add { attachment: attachment()?, namespace: namespace()? }, Version::V030),
            "DEL" => (Command::Delete { attachment: attachment()?, namespace: namespace().ok() }, Version::V030),
            "CHECK" => (Command::Check { attachment: attachment()?, namespace: namespace()? }, Version::V040),
            "STATUS" => (Command::Status, Version::V110),
            "GC" => (Command::CollectGarbage, Version::V110),
            _ => {
                return Err(Code::InvalidVariable.with(format!("CNI_COMMAND has the unknown value {}", excerpt(&word))));
            }
        };
        let known = Version::ALL.into_iter().filter(|version| *version >= since);
        let Some(version) = known.clone().find(|version| config["cniVersion"] == version.name()) else {
            let known = join(known.map(Version::name), ", ");
            return Err(Code::IncompatibleVersion.with(format!("{word} needs a cniVersion among {known}")));
        };
        if !config["name"].as_str().is_some_and(is_identifier) {
            return Err(Code::InvalidConfig.with("the network's name is missing or invalid"));
        }
        let plugin_directories = optional("CNI_PATH").iter().flat_map(std::env::split_paths).collect();
        Ok(Call { command, version, config, plugin_directories })
    }

    pub fn settings(&self) -> Result<Settings, Error> {
        let invalid = |why: String| {
            Code::InvalidConfig.with(format!("{why}; restart kube-node-agent, which writes the CNI file again"))
        };
        let mut settings = Settings::deserialize(&self.config).map_err(|error| invalid(error.to_string()))?;
        settings.pod_cidrs.iter_mut().for_each(|cidr| *cidr = cidr.trunc());
        let families = Vec::from_iter(Family::BOTH.into_iter().filter(|it| it.net_in(&settings.pod_cidrs).is_some()));
        if families.is_empty() || families.len() != settings.pod_cidrs.len() {
            return Err(invalid("podCIDRs must hold one range, or one of each family".to_owned()));
        }
        if families.into_iter().any(|family| !(least_mtu(family)..=u16::MAX.into()).contains(&settings.mtu)) {
            return Err(invalid(format!("the mtu {} does not suit the pod CIDRs' families", settings.mtu)));
        }
        Ok(settings)
    }

    pub fn port_mappings(&self) -> &Value {
        &self.config["runtimeConfig"]["portMappings"]
    }

    pub fn host_ports(&self) -> Result<Vec<HostPort>, Error> {
        HostPort::parse_all(self.port_mappings())
            .map_err(|why| Code::InvalidConfig.with(format!("portMappings: {why}")))
    }
}

/// The specification's rule for a container's ID and a network's name.
fn is_identifier(text: &str) -> bool {
    text.starts_with(|first: char| first.is_ascii_alphanumeric())
        && text.chars().all(|character| character.is_ascii_alphanumeric() || "_.-".contains(character))
}

/// The kernel's rule. It would take a name with `%` for a pattern.
fn is_interface_name(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_graphic() && !"/:%".contains(character);
    text.len() <= 15 && ![".", ".."].contains(&text) && text.chars().all(is_allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The code of the first refusal, for a good ADD with this one variable and this one key changed.
    fn refusal((name, value): (&str, &str), (key, setting): (&str, Value)) -> Option<Code> {
        let good = [("CNI_COMMAND", "ADD"), ("CNI_CONTAINERID", "a"), ("CNI_IFNAME", "eth0"), ("CNI_NETNS", "/a")];
        let variable =
            |asked: &str| [(name, value)].iter().chain(&good).find(|it| it.0 == asked).map(|it| it.1.to_owned());
        let mut config = json!({"cniVersion": "0.3.1", "name": "cbr0", "podCIDRs": ["fd00::/64"], "mtu": 1280});
        config[key] = setting;
        let checked = Call::parse(variable, config).and_then(|call| call.settings().and(call.host_ports()));
        checked.err().map(|error| error.code)
    }

    #[test]
    fn a_bad_call_gets_the_specifications_code() {
        let same_config = || ("other", json!(1));
        for variable in [
            ("CNI_COMMAND", "add"),
            ("CNI_CONTAINERID", ""),
            ("CNI_CONTAINERID", "../a"),
            ("CNI_CONTAINERID", "a\r\neth1"),
            ("CNI_IFNAME", "sixteen-letters0"),
            ("CNI_IFNAME", ".."),
            ("CNI_IFNAME", "eth%d"),
            ("CNI_NETNS", ""),
        ] {
            assert_eq!(refusal(variable, same_config()), Some(Code::InvalidVariable), "{variable:?}");
        }
        for (command, version, is_known) in [
            ("ADD", "0.2.0", false),
            ("DEL", "1.2.0", false),
            ("DEL", "0.3.0", true),
            ("CHECK", "0.3.1", false),
            ("CHECK", "0.4.0", true),
            ("STATUS", "1.0.0", false),
            ("GC", "1.0.0", false),
            ("GC", "1.1.0", true),
        ] {
            let expected = (!is_known).then_some(Code::IncompatibleVersion);
            assert_eq!(
                refusal(("CNI_COMMAND", command), ("cniVersion", json!(version))),
                expected,
                "{command} {version}"
            );
        }
        for setting in [
            ("name", json!("a/b")),
            ("podCIDRs", json!([])),
            ("podCIDRs", json!(["10.0.0.0/24", "10.0.1.0/24"])),
            ("podCIDRs", json!("10.0.0.0/24")),
            ("mtu", json!(1279)),
            ("runtimeConfig", json!({"portMappings": 1})),
        ] {
            assert_eq!(refusal(("OTHER", ""), setting.clone()), Some(Code::InvalidConfig), "{setting:?}");
        }
    }
}
