//! The I/O of the kubelet task, behind a trait so that tests can fake it.

use std::net::IpAddr;
use std::rc::Rc;

use k8s_openapi::api::core::v1::Node;

use crate::address;
use crate::api::Api;
use crate::base::runtime_dir::RuntimeFile;
use crate::base::{pod, store};

pub trait Host {
    async fn usable_addresses(&self) -> Result<Vec<IpAddr>, String>;

    async fn server_answers(&self) -> bool;

    async fn request_restart(&self) -> Result<(), String>;
}

pub struct ThisHost {
    pub api: Rc<Api>,
    pub node_name: String,
}

impl Host for ThisHost {
    async fn usable_addresses(&self) -> Result<Vec<IpAddr>, String> {
        address::usable_addresses().await.map_err(|error| format!("cannot read this host's addresses: {error}"))
    }

    async fn server_answers(&self) -> bool {
        self.api.get::<Node>(&self.node_name).await.is_ok()
    }

    async fn request_restart(&self) -> Result<(), String> {
        if pod::is_in_pod() {
            return Err("it runs in a pod".to_owned());
        }
        store::write(RuntimeFile::KubeletRequest.path()?, Vec::new(), store::PUBLIC).await.map(drop)
    }
}
