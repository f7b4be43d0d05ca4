//! Work on files, kept off the service's one thread: a mount can hang for ever, and nothing interrupts the call.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

const DEADLINE: Duration = Duration::from_secs(10);

/// Lets one job at a time work on a path.
#[derive(Clone)]
struct PathLock {
    mutex: Arc<Mutex<()>>,
    /// The deadline of the job that was started last.
    deadline: Instant,
}

thread_local! {
    static LOCKS: RefCell<BTreeMap<PathBuf, PathLock>> = RefCell::default();
}

/// Does `work`, which touches `path`, on another thread. While a job is past its deadline, later ones for the same path
/// fail at once. So a path that hangs costs one wait and one thread.
pub async fn run<T: Send + 'static>(path: &Path, work: impl FnOnce() -> T + Send + 'static) -> io::Result<T> {
    let fresh = PathLock { mutex: Arc::default(), deadline: Instant::now() + DEADLINE };
    let PathLock { mutex, deadline } = LOCKS.with_borrow_mut(|locks| {
        locks.retain(|_, lock| Arc::strong_count(&lock.mutex) > 1);
        locks.entry(path.to_owned()).or_insert(fresh).clone()
    });
    let guard = timeout_at(deadline, mutex.clone().lock_owned()).await.map_err(|_| timed_out())?;
    let deadline = Instant::now() + DEADLINE;
    LOCKS.with_borrow_mut(|locks| locks.insert(path.to_owned(), PathLock { mutex, deadline }));
    let job = tokio::task::spawn_blocking(move || {
        let _guard = guard;
        work()
    });
    timeout_at(deadline, job).await.map_err(|_| timed_out())?.map_err(io::Error::other)
}

fn timed_out() -> io::Error {
    let why = format!("its file system has not answered in {} s, so look for a hung mount", DEADLINE.as_secs());
    io::Error::new(io::ErrorKind::TimedOut, why)
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_path_that_hangs_costs_one_wait_and_holds_up_no_other() {
        let (hung, healthy) = (Path::new("/hung"), Path::new("/healthy"));
        let (release, released) = mpsc::channel::<()>();
        let (first, ()) = tokio::join!(run(hung, move || released.recv()), tokio::time::advance(DEADLINE));
        assert_eq!(first.unwrap_err().kind(), io::ErrorKind::TimedOut);

        let before = Instant::now();
        for _ in 0..1000 {
            assert_eq!(run(hung, || unreachable!()).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        }
        assert_eq!((run(healthy, || 1).await.unwrap(), Instant::now()), (1, before));

        release.send(()).unwrap();
        while run(hung, || ()).await.is_err() {
            tokio::task::yield_now().await;
        }
    }
}
