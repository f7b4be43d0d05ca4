//! A pod's network namespace.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::sched::{CloneFlags, setns};

use super::error::{Code, Error};
use crate::netlink::Containers;

pub struct Namespace {
    pod: File,
    host: File,
    /// A socket that stays in the pod's namespace.
    pub kernel: Containers,
}

impl Namespace {
    pub fn open(path: &Path) -> Result<Namespace, Error> {
        let invalid = |why: &str| Code::InvalidVariable.with(format!("CNI_NETNS {} {why}", path.display()));
        let pod = File::open(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => {
                Code::UnknownContainer.with(format!("CNI_NETNS {} does not exist", path.display()))
            }
            _ => invalid(&format!("cannot be opened: {error}")),
        })?;
        let host =
            File::open("/proc/thread-self/ns/net").map_err(Error::during("open the host's network namespace"))?;
        let identity = |file: &File| file.metadata().ok().map(|found| (found.dev(), found.ino()));
        if identity(&pod) == identity(&host) {
            return Err(invalid("is the host's own network namespace"));
        }
        let kernel =
            visit(&pod, &host, Containers::open).map_err(|error| invalid(&format!("cannot be entered: {error}")))?;
        Ok(Namespace { pod, host, kernel: kernel.map_err(Error::during("open a netlink socket in the pod"))? })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.pod.as_fd()
    }

    /// Does `work` with the pod's `/proc/sys/net`.
    pub fn inside<T>(&self, work: impl FnOnce() -> T) -> Result<T, Error> {
        visit(&self.pod, &self.host, work).map_err(Error::during("enter the pod's network namespace"))
    }
}

fn visit<T>(pod: &File, host: &File, work: impl FnOnce() -> T) -> nix::Result<T> {
    setns(pod, CloneFlags::CLONE_NEWNET)?;
    let outcome = work();
    setns(host, CloneFlags::CLONE_NEWNET).map(|()| outcome)
}
