//! `uninstall`: what the pods of `manifests uninstall` run. Each is ready once its host and its Node are clean.

use std::rc::Rc;
use std::time::Duration;

use crate::agent::{Signals, http, lock};
use crate::base::failure::Failure;
use crate::base::pod;
use crate::base::text::join;
use crate::config::Config;
use crate::health::{Health, Readiness, Severity};
use crate::membership;

const RETRY: Duration = Duration::from_secs(10);

pub async fn run(config: Config) -> Result<(), Failure> {
    let not_in_pod =
        || Failure::Usage("this is for the pods of `manifests uninstall`; on a host, run leave".to_owned());
    let (node, address) = pod::node_name().zip(config.metrics_address).ok_or_else(not_in_pod)?;
    let (mut signals, health) = (Signals::listen()?, Rc::new(Health::default()));
    let readiness = Readiness::new(health.clone(), "the clean-up");
    let listener = Rc::new(http::bind(address).await.map_err(Failure::Other)?);
    let work = async {
        clean(&config, node, &readiness).await;
        // A DaemonSet would start the pod again.
        std::future::pending().await
    };
    tokio::select! {
        outcome = http::serve(listener, health) => outcome,
        outcome = work => outcome,
        () = signals.stop() => Ok(()),
    }
}

async fn clean(config: &Config, node: &str, readiness: &Readiness) {
    // There is no second try, which could come while the package's service restarts.
    let lock = match lock::take("nothing was removed. Run `kube-node-agent leave` on this host").await {
        Ok(lock) => lock,
        Err(held) => return readiness.raise(Severity::Fault, held),
    };
    loop {
        let lines = membership::uninstall(config, node, &lock).await;
        lines.iter().flatten().for_each(|line| tracing::info!("{line}"));
        let failures = join(lines.into_iter().filter_map(Result::err), "; ");
        if failures.is_empty() {
            return readiness.clear();
        }
        readiness.raise(Severity::Fault, failures);
        tokio::time::sleep(RETRY).await;
    }
}
