//! What the unit tests of loops share.

use std::path::{Path, PathBuf};
use std::time::Duration;

/// Runs a test on one thread, as the service runs, with a clock that jumps whenever every task waits.
pub fn with_paused_time(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, test);
}

/// Lets the other tasks do all that they would in this much time.
pub async fn pass(time: Duration) {
    tokio::time::sleep(time).await;
}

/// A directory that goes with the test.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Scratch {
        let path = std::env::temp_dir().join(format!("kube-node-agent-test-{:016x}", fastrand::u64(..)));
        std::fs::create_dir(&path).unwrap();
        Scratch(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        std::fs::remove_dir_all(&self.0).ok();
    }
}

/// The same cases on every run, and no files left behind.
pub fn seeded(cases: u32) -> proptest::prelude::ProptestConfig {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(107);
    proptest::prelude::ProptestConfig {
        cases,
        rng_seed,
        failure_persistence: None,
        ..proptest::prelude::ProptestConfig::default()
    }
}
