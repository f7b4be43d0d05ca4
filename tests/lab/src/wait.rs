//! Waiting on conditions.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Generous, because tests share a busy machine and assert nothing about speed.
const DEFAULT_SECONDS: u64 = 60;

/// Probes often at first, so that short waits are measured well and long ones cost little.
fn poll<T>(seconds: u64, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed().as_secs() >= seconds;
        match probe() {
            None if !late => sleep((start.elapsed() / 8).clamp(Duration::from_millis(2), Duration::from_millis(250))),
            outcome => return outcome,
        }
    }
}

/// Waits until `probe` holds, and returns how long that took.
#[track_caller]
pub fn wait(what: &str, probe: impl FnMut() -> bool) -> Duration {
    wait_within(DEFAULT_SECONDS, what, probe)
}

/// As [`wait`], with another limit.
#[track_caller]
pub fn wait_within(seconds: u64, what: &str, mut probe: impl FnMut() -> bool) -> Duration {
    let start = Instant::now();
    assert!(poll(seconds, || probe().then_some(())).is_some(), "not within {seconds} s: {what}");
    start.elapsed()
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(DEFAULT_SECONDS, probe) else { panic!("not within {DEFAULT_SECONDS} s: {what}") };
    value
}

/// Waits until `probe` gives `expected`. A failure shows the last value.
#[track_caller]
pub fn wait_eq<T: Debug + PartialEq<E>, E: Debug>(what: &str, expected: E, mut probe: impl FnMut() -> T) -> Duration {
    let start = Instant::now();
    let mut last = None;
    if poll(DEFAULT_SECONDS, || (*last.insert(probe()) == expected).then_some(())).is_none() {
        panic!("not within {DEFAULT_SECONDS} s: {what}\nexpected: {expected:?}\n   found: {:?}", last.unwrap());
    }
    start.elapsed()
}

/// Checks that `probe` holds throughout `seconds`.
#[track_caller]
pub fn stays(seconds: u64, what: &str, mut probe: impl FnMut() -> bool) {
    assert!(poll(seconds, || (!probe()).then_some(())).is_none(), "did not last {seconds} s: {what}");
}
