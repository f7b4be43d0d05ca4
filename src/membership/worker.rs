//! `join` with no words: sets a host with a kubelet up, before or after kubeadm has run there.
//!
//! It may take over from the DaemonSet, with pods running. So a failure undoes nothing, and it can be run again.

use jiff::Timestamp;

use super::join::{Request, await_service, check_service_can_start};
use super::{Print, config_file, drop_ins, plan, unit};
use crate::agent::lock;
use crate::base::failure::Failure;
use crate::config::{HostSettings, Place};

pub async fn set_up_worker(request: Request, print: Print<'_>) -> Result<(), Failure> {
    let Request { config_file, flags, starts_service, time_limit } = request;
    if Place::find().map_err(Failure::Other)? != Place::BesideKubelet {
        let why = "no kubelet is installed here. Install it first; or, for a Node with no kubelet, give join the words \
                   that `kubeadm token create --print-join-command` prints";
        return Err(Failure::Usage(why.to_owned()));
    }
    let before = config_file::read(&config_file).await.map_err(Failure::Config)?.unwrap_or_default();
    let text = plan::for_worker(&config_file, &before, &flags).map_err(Failure::Config)?;
    let host = HostSettings::of_file(text.as_bytes(), Place::BesideKubelet).map_err(Failure::Config)?;
    let config = host.config(&Default::default()).map_err(Failure::Config)?;
    if starts_service {
        check_service_can_start(&config_file).await?;
        if !unit::is_active().await.map_err(Failure::Other)? {
            lock::take("stop that one first, or delete the DaemonSet kube-node-agent").await?;
        }
    }

    if text != before {
        config_file::write(&config_file, &text).await.map_err(Failure::Other)?;
        print(&format!("wrote {}", config_file.display()));
    }
    print(&drop_ins::install_node_ip().await.map_err(Failure::Other)?);
    if !starts_service {
        print("to go on, run `systemctl enable --now kube-node-agent`");
        return Ok(());
    }
    let started = Timestamp::now();
    if let Err(why) = unit::enable().await.and(unit::restart().await) {
        return Err(Failure::Other(unit::last_error(started).await.unwrap_or(why)));
    }
    print("enabled and started kube-node-agent.service");
    if !config.kubeconfig.exists() {
        print("this host is ready for `kubeadm init` or `kubeadm join`");
        return Ok(());
    }
    let line = await_service(&config, started, time_limit, print).await;
    print(&line.map_err(|why| Failure::Other(format!("{why}. The service stays enabled, and goes on trying")))?);
    Ok(())
}
