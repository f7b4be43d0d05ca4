//! Fits each command's `--help` to it. Every command still accepts every setting, so that one file serves them all.

use clap::{Arg, Command};

const OTHERS: &str = "Every other setting is accepted too; `kube-node-agent run --help` lists them all.";

/// A command's example, and the settings that bear on what it does: flags, or whole headings.
struct Page {
    command: &'static str,
    example: &'static str,
    settings: &'static [&'static str],
}

const PAGES: [Page; 11] = [
    Page {
        command: "run",
        example: "run --mode standalone --cluster-cidr 10.244.0.0/16",
        settings: &["General", "Node", "Addresses", "Pod network", "Cloud"],
    },
    Page {
        command: "addresses",
        example: "addresses --interface 'eth*' -o node-ip",
        settings: &[
            "config",
            "kubeconfig",
            "state-dir",
            "Addresses",
            "cluster-cidr",
            "cloud-provider",
            "metadata-file",
        ],
    },
    Page {
        command: "node",
        example: "node --node-labels example.com/rack=r12",
        settings: &[
            "config",
            "mode",
            "node-name",
            "node-labels",
            "register-with-taints",
            "provider-id",
            "pod-cidr",
            "cluster-cidr",
            "cloud-provider",
            "metadata-file",
        ],
    },
    Page {
        command: "routes",
        example: "routes -o json",
        settings: &["config", "mode", "kubeconfig", "node-name", "cluster-cidr", "routing", "encrypt", "adopt-routes"],
    },
    Page {
        command: "probe",
        example: "probe worker-2 worker-3",
        settings: &["config", "mode", "kubeconfig", "node-name", "cluster-cidr", "routing", "encrypt", "mtu"],
    },
    Page { command: "status", example: "status --all", settings: &[] },
    Page { command: "doctor", example: "doctor -o json", settings: &["config", "mode", "kubeconfig", "state-dir"] },
    Page {
        command: "cleanup",
        example: "cleanup",
        settings: &["config", "state-dir", "cluster-cidr", "cni-conf-dir", "cni-bin-dir"],
    },
    Page { command: "manifests", example: "manifests | kubectl apply -f -", settings: &[] },
    Page {
        command: "join",
        example: "join 192.0.2.2:6443 --token abcdef.0123456789abcdef \\\n    --discovery-token-ca-cert-hash \
                  sha256:2c26b46b68ffc68ff99b453c1d30413413422d706483bfa0f98a5e886266e7ae",
        settings: &[
            "config",
            "mode",
            "node-name",
            "node-labels",
            "interface",
            "external-ip",
            "cluster-cidr",
            "encrypt",
            "cloud-provider",
        ],
    },
    Page { command: "leave", example: "leave", settings: &["config", "kubeconfig", "state-dir"] },
];

impl Page {
    fn shows(&self, setting: &Arg) -> bool {
        [setting.get_long(), setting.get_help_heading()].iter().flatten().any(|name| self.settings.contains(name))
    }

    /// A command's own copy of a global argument takes the original's place.
    fn apply(&self, mut command: Command, globals: &[Arg]) -> Command {
        let is_own = |global: &Arg| command.get_arguments().any(|own| own.get_id() == global.get_id());
        let hidden: Vec<&Arg> = globals.iter().filter(|global| !self.shows(global) && !is_own(global)).collect();
        let mut closing = format!("Example:\n  kube-node-agent {}", self.example);
        if !hidden.is_empty() {
            closing += &format!("\n\n{OTHERS}");
        }
        command = command.args(hidden.into_iter().map(|global| global.clone().hide(true)));
        command.after_help(closing)
    }
}

pub fn tailored(mut program: Command) -> Command {
    let globals: Vec<Arg> = program.get_arguments().filter(|arg| arg.is_global_set()).cloned().collect();
    for page in &PAGES {
        program = program.mut_subcommand(page.command, |command| page.apply(command, &globals));
    }
    program
}

#[cfg(test)]
mod tests {
    use super::super::command;
    use super::*;

    fn help(name: &str) -> String {
        tailored(command()).try_get_matches_from(["kube-node-agent", name, "--help"]).unwrap_err().to_string()
    }

    #[test]
    fn every_command_has_a_page_whose_example_parses_and_whose_settings_exist() {
        let program = command();
        let visible = program.get_subcommands().filter(|it| !it.is_hide_set()).map(Command::get_name);
        assert_eq!(Vec::from_iter(visible), PAGES.map(|page| page.command));
        for page in &PAGES {
            let example = page.example.split('|').next().unwrap().replace("\\\n", "");
            let words = shlex::split(&format!("kube-node-agent {example}")).unwrap();
            assert!(tailored(command()).try_get_matches_from(words).is_ok(), "{}", page.example);
            assert!(help(page.command).contains(page.example));
            for name in page.settings {
                let is_named = |arg: &Arg| [arg.get_long(), arg.get_help_heading()].contains(&Some(name));
                assert!(program.get_arguments().any(is_named), "{name}");
            }
        }
    }

    #[test]
    fn a_setting_that_is_not_shown_still_counts_on_either_side_of_the_command() {
        assert!(help("addresses").contains("--ip-family") && !help("addresses").contains("--mtu"));
        for arg in command().get_arguments() {
            assert!(help("run").contains(&format!("--{}", arg.get_long().unwrap())), "{arg}");
        }
        for words in [["addresses", "--mtu=1400"], ["--mtu=1400", "addresses"]] {
            let matches = tailored(command()).get_matches_from(["kube-node-agent"].into_iter().chain(words));
            assert_eq!(Vec::from_iter(matches.get_raw("mtu").unwrap()), ["1400"]);
        }
    }
}
