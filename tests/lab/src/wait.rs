//! Waiting on conditions.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

static HAS_GUESTS: AtomicBool = AtomicBool::new(false);

/// An emulated host is many times slower. Each sealed test is a process of its own, so no other is affected.
pub(crate) fn allow_for_emulation() {
    HAS_GUESTS.store(true, Ordering::Relaxed);
}

/// In seconds. Generous, because tests share a busy machine and assert nothing about speed.
fn patience() -> u64 {
    if HAS_GUESTS.load(Ordering::Relaxed) { 240 } else { 60 }
}

/// Short at first, so that short waits are measured well and long ones cost little.
fn pause(waited: Duration) -> Duration {
    // A probe takes a guest's only core from what is awaited.
    let [shortest, longest] = if HAS_GUESTS.load(Ordering::Relaxed) { [200, 1500] } else { [2, 250] };
    (waited / 8).clamp(Duration::from_millis(shortest), Duration::from_millis(longest))
}

fn poll<T>(seconds: u64, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let late = start.elapsed().as_secs() >= seconds;
        match probe() {
            None if !late => sleep(pause(start.elapsed())),
            outcome => return outcome,
        }
    }
}

/// Waits until `probe` holds, and returns how long that took.
#[track_caller]
pub fn wait(what: &str, probe: impl FnMut() -> bool) -> Duration {
    wait_within(patience(), what, probe)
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
    let Some(value) = poll(patience(), probe) else { panic!("not within {} s: {what}", patience()) };
    value
}

/// Waits until `probe` gives `expected`. A failure shows the last value.
#[track_caller]
pub fn wait_eq<T: Debug + PartialEq<E>, E: Debug>(what: &str, expected: E, mut probe: impl FnMut() -> T) -> Duration {
    let start = Instant::now();
    let mut last = None;
    if poll(patience(), || (*last.insert(probe()) == expected).then_some(())).is_none() {
        panic!("not within {} s: {what}\nexpected: {expected:?}\n   found: {:?}", patience(), last.unwrap());
    }
    start.elapsed()
}

/// Checks that `probe` holds throughout `seconds`.
#[track_caller]
pub fn stays(seconds: u64, what: &str, mut probe: impl FnMut() -> bool) {
    assert!(poll(seconds, || (!probe()).then_some(())).is_none(), "did not last {seconds} s: {what}");
}
