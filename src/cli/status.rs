//! `status`: whether the whole cluster's pod network works.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use clap::Args;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::output::{Format, json, show, table};
use crate::api::{self, Api, KubeconfigSearch};
use crate::base::failure::Failure;
use crate::base::text::{join, printable};
use crate::config::{Config, Encrypt};
use crate::controller::Overview;
use crate::health::Health;
use crate::node::Warning;
use crate::status::{Group, Line, Observed, Report, State};

/// The agent's kubeconfig where its settings cannot be read.
const DEFAULT_KUBECONFIG: &str = "/var/lib/kube-node-agent/kubeconfig";
/// A larger cluster's table shows only the first Nodes of each reason.
const SMALL_CLUSTER: usize = 50;
const SHOWN_OF_A_PROBLEM: usize = 10;
const SHOWN_OF_OTHERS: usize = 3;

#[derive(Args)]
pub struct Options {
    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Give every Node a line in the table, even in a cluster of more than 50
    #[arg(long)]
    all: bool,
    /// Credentials that may list Nodes [default: $KUBECONFIG, else ~/.kube/config, else the agent's]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub async fn print(options: Options, config: Result<Config, Failure>) -> Result<(), Failure> {
    let agents_own = config.map_or_else(|_| DEFAULT_KUBECONFIG.into(), |config| config.kubeconfig);
    let search = KubeconfigSearch::new(options.kubeconfig, agents_own);
    let files = search.files().map_err(|error| Failure::Other(error.to_string()))?;
    let api = Api::merging(files, Rc::new(Health::silent()));
    let (nodes, _) = api::list(&api, api::Selection::Nodes, Observed::from_node).await.map_err(|error| {
        Failure::Other(format!("cannot list Nodes: {}", error.advise("set --kubeconfig to credentials that may")))
    })?;
    // Heartbeats are timed by the server's clock, which this machine's need not agree with.
    let now = api.server_time().unwrap_or_else(Timestamp::now);

    let report = Report::new(&nodes, now);
    let held = Vec::from_iter(nodes.iter().flat_map(|node| node.pod_cidrs.iter().copied()));
    let controller = Overview::read(&api, &held).await.unwrap_or_else(|why| {
        Some(Overview { pod_ranges: Vec::new(), warnings: vec![format!("its state cannot be read: {why}")] })
    });
    show(&match options.output {
        Format::Json => as_json(&report, controller)?,
        Format::Table => {
            let table = as_table(&report, options.all || nodes.len() <= SMALL_CLUSTER, now);
            format!("{table}\n{}{}", summary(&report), controller.as_ref().map(controller_summary).unwrap_or_default())
        }
    })?;
    match report.count(State::Problem) {
        0 => Ok(()),
        problems => Err(Failure::Other(format!("a problem on {problems} of {}", nodes_counted(nodes.len())))),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct JsonNode<'a> {
    node: &'a str,
    version: Option<&'a str>,
    mode: Option<&'a str>,
    #[serde(rename = "lastWord")]
    last_heartbeat: Option<Timestamp>,
    encryption: Option<&'a str>,
    state: State,
    reason: &'a str,
    problem: Option<&'a str>,
    warnings: &'a [Warning],
}

#[derive(Serialize)]
struct Json<'a> {
    nodes: Vec<JsonNode<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    controller: Option<Overview>,
}

fn as_json(report: &Report, controller: Option<Overview>) -> Result<String, Failure> {
    let mut nodes = Vec::new();
    for group in &report.groups {
        nodes.extend(group.lines.iter().map(|line| JsonNode {
            node: &line.node,
            version: version(line),
            mode: mode(line),
            last_heartbeat: line.last_heartbeat,
            encryption: encryption(line),
            state: group.state,
            reason: &group.reason,
            problem: if group.state == State::Problem { Some(&line.message) } else { None },
            warnings: line.warnings(),
        }));
    }
    json(&Json { nodes, controller })
}

fn version(line: &Line) -> Option<&str> {
    Some(line.agent.as_ref()?.release.as_deref().unwrap_or("unknown"))
}

fn mode(line: &Line) -> Option<&str> {
    Some(&line.agent.as_ref()?.mode)
}

fn encryption(line: &Line) -> Option<&'static str> {
    line.agent.as_ref().and(Some(line.encrypt.map_or("unknown", Encrypt::name)))
}

fn as_table(report: &Report, shows_all: bool, now: Timestamp) -> String {
    let mut rows = Vec::new();
    for group in &report.groups {
        let limit = match group.state {
            _ if shows_all => usize::MAX,
            State::Problem => SHOWN_OF_A_PROBLEM,
            State::Unchecked | State::Ok => SHOWN_OF_OTHERS,
        };
        rows.extend(group.lines.iter().take(limit).map(|line| row(group, line, now)));
        if group.lines.len() > limit {
            rows.push(row_for_the_rest(group, group.lines.len() - limit));
        }
    }
    table(["NODE", "VERSION", "MODE", "LAST-WORD", "ENCRYPTION", "STATE", "PROBLEM"], rows)
}

fn row(group: &Group, line: &Line, now: Timestamp) -> [String; 7] {
    let verdict = (group.state != State::Ok).then(|| format!("{}: {}", group.reason, line.message));
    let warnings = line.warnings().iter().map(|warning| format!("warning {}: {}", warning.reason, warning.message));
    let problem = join(verdict.into_iter().chain(warnings), ". Also, ");
    [
        line.node.clone(),
        version(line).unwrap_or_default().to_owned(),
        mode(line).unwrap_or_default().to_owned(),
        line.last_heartbeat.map(|time| age(now.duration_since(time))).unwrap_or_default(),
        encryption(line).unwrap_or_default().to_owned(),
        state_name(group.state).to_owned(),
        problem,
    ]
}

fn row_for_the_rest(group: &Group, count: usize) -> [String; 7] {
    let remark = format!("{}; --all lists them", group.reason);
    [&format!("({count} more)"), "", "", "", "", state_name(group.state), &remark].map(str::to_owned)
}

fn state_name(state: State) -> &'static str {
    match state {
        State::Problem => "PROBLEM",
        State::Unchecked => "unchecked",
        State::Ok => "ok",
    }
}

fn age(since: SignedDuration) -> String {
    match since.as_secs() {
        ..-120 => "ahead".to_owned(),
        seconds @ -120..120 => format!("{}s ago", seconds.max(0)),
        120..7200 => format!("{}m ago", since.as_mins()),
        7200..172_800 => format!("{}h ago", since.as_hours()),
        172_800.. => format!("{}d ago", since.as_hours() / 24),
    }
}

/// It follows the table, so that it is what stays on the screen.
fn summary(report: &Report) -> String {
    let [problems, unchecked, ok] = [State::Problem, State::Unchecked, State::Ok].map(|state| report.count(state));
    let total = nodes_counted(problems + unchecked + ok);
    let mut text = format!("{total}: {problems} with a problem, {unchecked} not checked, {ok} ok\n");
    for (title, counts) in [
        ("Problems, causes first", reasons(report, State::Problem)),
        ("Not checked", reasons(report, State::Unchecked)),
        ("Warnings", warnings(report)),
        ("Agents", versions(report)),
    ] {
        if !counts.is_empty() {
            let counts = counts.iter().map(|(name, count)| format!("{} ({count})", printable(name)));
            text += &format!("{title}: {}\n", join(counts, ", "));
        }
    }
    text
}

fn controller_summary(Overview { pod_ranges, warnings }: &Overview) -> String {
    let ranges = pod_ranges.iter().map(|range| {
        let kind = if range.node_selector.is_empty() { String::new() } else { format!(" for {}", range.node_selector) };
        format!("Pod range {}{kind}: {} of {} blocks used", range.cidr, range.used, range.blocks)
    });
    let warnings = warnings.iter().map(|warning| format!("Controller: {warning}"));
    ranges.chain(warnings).map(|line| printable(&line) + "\n").collect()
}

fn reasons(report: &Report, state: State) -> Vec<(&str, usize)> {
    let groups = report.groups.iter().filter(|group| group.state == state);
    groups.map(|group| (group.reason.as_str(), group.lines.len())).collect()
}

fn warnings(report: &Report) -> Vec<(&str, usize)> {
    tally(report.lines().flat_map(|line| BTreeSet::from_iter(line.warnings().iter().map(|it| it.reason.as_str()))))
}

fn versions(report: &Report) -> Vec<(&str, usize)> {
    tally(report.lines().map(|line| version(line).unwrap_or("none")))
}

/// The commonest first.
fn tally<'a>(names: impl Iterator<Item = &'a str>) -> Vec<(&'a str, usize)> {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    for name in names {
        *counts.entry(name).or_default() += 1;
    }
    let mut counts = Vec::from_iter(counts);
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

fn nodes_counted(count: usize) -> String {
    if count == 1 { "1 Node".to_owned() } else { format!("{count} Nodes") }
}
