//! The fences at a boot. The service starts only after the network, when the host's programs already send.

use nix::errno::Errno;

use super::fence;
use crate::base::store;
use crate::config::Config;
use crate::netlink::{Error, Netlink, Route, Write};
use crate::peers::StoredPeers;

/// Puts back those that the service last had, as far as the settings still call for them.
pub async fn restore_fences(config: &Config) -> Result<(), Error> {
    let Some(network) = config.network.as_ref().filter(|network| fence::is_fenced(network)) else { return Ok(()) };
    let mut fences = store::load::<StoredPeers>(&config.state_dir).await.unwrap_or_default().fences;
    fences.retain(|fence| network.cluster_cidrs.iter().any(|range| range.contains(fence)));
    let writes: Vec<Write> = fences.into_iter().map(|range| Write::AddRoute(Route::fence(range))).collect();
    let outcomes = Netlink::open()?.apply(&writes).await?;
    outcomes.into_iter().filter_map(Result::err).find(|error| !error.is(Errno::EEXIST)).map_or(Ok(()), Err)
}
