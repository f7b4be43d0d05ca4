//! The periods of the agent's loops in seconds, as the source has them.

use lab::stays;

/// `RECHECK` in src/host and src/firewall.
pub const HOST_RECHECK: u64 = 10;
/// `LOOK_INTERVAL` in src/host.
pub const FAULT_CHECK: u64 = 20;
/// The Lease's `INTERVAL` and the host status's `READ_INTERVAL`, in src/node.
pub const HEARTBEAT: u64 = 10;
/// The longest delay of `Backoff::for_api`.
pub const API_RETRY: u64 = 7;
/// The longest delay before the agent asks again for metadata or for a certificate.
pub const REQUEST_RETRY: u64 = 16;
/// `LONGEST_DELAY` in src/routing.
pub const ROUTE_RETRY: u64 = 30;
/// `GRACE` and one `FOLLOW_UP`, in src/probe.
pub const PROBE_GRACE: u64 = 15 + 3;
/// `WAIT_FOR_ADDRESS` in src/address.
pub const ADDRESS_HOLD_DOWN: u64 = 5;
/// `SETTLE` in src/kubelet.
pub const KUBELET_SETTLE: u64 = 2;
/// `FIRST_RETRY` in src/kubelet.
pub const KUBELET_RETRY: u64 = 10;
/// `CONNECTION_DEADLINE` of the metrics server.
pub const HTTP_DEADLINE: u64 = 3;

/// Checks that `probe` holds until a loop with this period has had its turn.
#[track_caller]
pub fn outlasts(period: u64, what: &str, probe: impl FnMut() -> bool) {
    const TIME_FOR_A_PASS: u64 = 2;
    stays(period + TIME_FOR_A_PASS, what, probe);
}
