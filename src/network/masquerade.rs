//! NAT for pod traffic that leaves the cluster range, in one nftables table of our own.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use ipnet::IpNet;
use tokio::process::Command;

use crate::base::ip::Family;

pub const TABLE: &str = "kube-node-agent";
const DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the nft program is not installed; install the nftables package")]
    Missing,
    #[error("nft failed: {0}")]
    Failed(String),
}

/// The table as `nft list` prints it. Only parsed ranges go in, never outside text.
pub fn table(pod_cidrs: &[IpNet], cluster_cidrs: &[IpNet]) -> String {
    let rule = |pods: &IpNet| {
        let cluster = Family::of_net(*pods).net_in(cluster_cidrs)?;
        let (ip, multicast) = if pods.addr().is_ipv4() { ("ip", "224.0.0.0/4") } else { ("ip6", "ff00::/8") };
        Some(format!("{ip} saddr {pods} {ip} daddr != {cluster} {ip} daddr != {multicast} masquerade fully-random\n"))
    };
    let rules: String = pod_cidrs.iter().filter_map(rule).collect();
    format!(
        "table inet {TABLE} {{\nchain postrouting {{\ntype nat hook postrouting priority srcnat; policy accept;\n{rules}}}\n}}\n"
    )
}

pub async fn nft(arguments: &[&str]) -> Result<String, Error> {
    let run = Command::new("nft").args(arguments).env("LC_ALL", "C").stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(DEADLINE, run).await.map_err(io::Error::from).flatten() {
        Ok(output) if output.status.success() => Ok(String::from_utf8_lossy(&output.stdout).into_owned()),
        Ok(output) => {
            Err(Error::Failed(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or_default().to_owned()))
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => Err(Error::Missing),
        Err(error) => Err(Error::Failed(error.to_string())),
    }
}

/// The installed table, or `None` if there is none.
pub async fn installed() -> Result<Option<String>, Error> {
    match nft(&["list", "table", "inet", TABLE]).await {
        Err(Error::Failed(why)) if why.contains("No such file or directory") => Ok(None),
        listing => listing.map(Some),
    }
}

/// Remembers how this version of nft prints what we installed, so that our own write is never taken for a change.
#[derive(Default)]
pub struct Keeper {
    written: Option<(String, Option<String>)>,
}

impl Keeper {
    /// Says whether the table had to be written.
    pub async fn ensure(&mut self, wanted: &str, may_replace: bool) -> Result<bool, Error> {
        let found = installed().await?;
        let as_written = self.written.as_ref().is_some_and(|(written, listing)| written == wanted && *listing == found);
        if found.is_some_and(|found| {
            as_written
                || !may_replace && found.contains("masquerade")
                || found.split_whitespace().eq(wanted.split_whitespace())
        }) {
            return Ok(false);
        }
        // One transaction, so no packet meets a half-made table.
        nft(&[&format!("add table inet {TABLE}\ndelete table inet {TABLE}\n{wanted}")]).await?;
        let listing = installed()
            .await?
            .filter(|listing| listing.matches("masquerade").count() == wanted.matches("masquerade").count());
        self.written = Some((wanted.to_owned(), listing));
        Ok(true)
    }
}

/// Says whether there was a table to remove.
pub async fn remove() -> Result<bool, Error> {
    match installed().await? {
        Some(_) => nft(&["delete", "table", "inet", TABLE]).await.map(|_| true),
        None => Ok(false),
    }
}
