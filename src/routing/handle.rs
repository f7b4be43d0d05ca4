//! Lets other tasks read the routing task's state, which is too large to copy at every change.

use tokio::sync::{mpsc, oneshot};

use super::status::Statuses;
use crate::network::View;

/// The routing task runs it between two passes.
pub type Query = Box<dyn FnOnce(&View<'_>, &Statuses)>;

#[derive(Clone)]
pub struct RoutingHandle(mpsc::Sender<Query>);

impl RoutingHandle {
    pub fn new() -> (RoutingHandle, mpsc::Receiver<Query>) {
        let (sender, queries) = mpsc::channel(1);
        (RoutingHandle(sender), queries)
    }

    /// Never returns once the routing task has stopped, as the agent is then stopping too.
    pub async fn read<T: 'static>(&self, read: impl FnOnce(&View<'_>, &Statuses) -> T + 'static) -> T {
        let (reply, answer) = oneshot::channel();
        self.0.send(Box::new(|view, statuses| drop(reply.send(read(view, statuses))))).await.ok();
        match answer.await {
            Ok(answer) => answer,
            Err(_) => std::future::pending().await,
        }
    }
}
