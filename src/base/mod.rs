//! Plain types and helpers that every layer may use. Nothing here imports from the rest of the crate.

pub mod child;
pub mod device;
pub mod digest;
pub mod disk;
pub mod failure;
pub mod ip;
pub mod key;
pub mod names;
pub mod node_address;
pub mod pod;
pub mod prefix_map;
pub mod retry;
pub mod runtime_dir;
pub mod store;
pub mod sysctl;
#[cfg(test)]
pub mod testing;
pub mod text;
pub mod yaml;

/// Wakes the channel's readers only if the value is new.
pub fn publish<T: PartialEq>(channel: &tokio::sync::watch::Sender<T>, value: T) {
    channel.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}
