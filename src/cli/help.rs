//! Fits each command's `--help` to it. An agent's commands still accept all its settings, so that one file serves them.

use clap::{Arg, Command};

const OTHERS: &str = "Every other setting is accepted too; `kube-node-agent run --help` lists them all.";

const FIRST_STEPS: &str = "To make a kubeadm cluster's workers Ready:
  kube-node-agent manifests | kubectl apply -f -    # once
  kube-node-agent join                              # on each host, as root

`kube-node-agent run --help` lists the agent's settings, which all its commands accept.";

/// A command's example, and the settings that bear on what it does: flags, or whole headings.
struct Page {
    command: &'static str,
    example: &'static str,
    settings: &'static [&'static str],
}

const PAGES: [Page; 12] = [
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
    Page {
        command: "manifests",
        example: "manifests daemonset --image registry.example.com/kube-node-agent:1.2.3 | kubectl apply -f -",
        settings: &["cluster-cidr", "cni-bin-dir", "cni-conf-dir", "adopt-routes", "cloud-provider", "metrics-address"],
    },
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
    Page {
        command: "controller",
        example: "controller --cloud-provider aws --cloud-routes --route-tables rtb-0123456789abcdef0 --dry-run",
        settings: &[
            "config",
            "kubeconfig",
            "metrics-address",
            "log-level",
            "cloud-provider",
            "metadata-url",
            "cloud-region",
            "Controller",
        ],
    },
];

impl Page {
    fn shows(&self, setting: &Arg) -> bool {
        [setting.get_long(), setting.get_help_heading()].iter().flatten().any(|name| self.settings.contains(name))
    }

    /// A command's own copy of a global argument takes the original's place.
    fn apply(&self, command: Command, globals: &[Arg]) -> Command {
        let is_own = |global: &Arg| command.get_arguments().any(|own| own.get_id() == global.get_id());
        let (shown, hidden): (Vec<&Arg>, Vec<&Arg>) =
            globals.iter().filter(|it| !is_own(it)).partition(|it| self.shows(it));
        let mut closing = format!("Example:\n  kube-node-agent {}", self.example);
        if !hidden.is_empty() && !["run", "controller"].contains(&self.command) {
            closing += &format!("\n\n{OTHERS}");
        }
        command.args(shown.into_iter().cloned()).after_help(closing)
    }
}

/// The program's own help lists the commands, and no setting.
pub fn tailored(program: Command) -> Command {
    let globals: Vec<Arg> = program.get_arguments().filter(|arg| arg.is_global_set()).cloned().collect();
    let mut program = program.mut_args(|arg| arg.hide(true)).after_help(FIRST_STEPS);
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
    fn the_programs_help_lists_the_commands_on_one_screen() {
        let text = tailored(command()).try_get_matches_from(["kube-node-agent", "--help"]).unwrap_err().to_string();
        assert!(text.lines().count() < 40 && PAGES.iter().all(|page| text.contains(page.command)), "{text}");
    }

    #[test]
    fn a_setting_that_is_not_shown_still_counts_on_either_side_of_the_command() {
        assert!(help("addresses").contains("--ip-family") && !help("addresses").contains("--mtu"));
        for arg in command().get_arguments() {
            let page = if arg.get_help_heading() == Some("Controller") { "controller" } else { "run" };
            assert!(help(page).contains(&format!("--{}", arg.get_long().unwrap())), "{arg}");
        }
        for words in [["addresses", "--mtu=1400"], ["--mtu=1400", "addresses"]] {
            let matches = tailored(command()).get_matches_from(["kube-node-agent"].into_iter().chain(words));
            assert_eq!(Vec::from_iter(matches.get_raw("mtu").unwrap()), ["1400"]);
        }
    }
}
